//! What an enclave asks of Intel's quoting enclave, by way of two files and the host.
//!
//! The host can answer anything, late or never. A false answer makes evidence that no verifier
//! accepts, a report holds nothing secret, and every wait has a limit.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use tunic_attest::PlatformError;
use tunic_attest::platform::QuotingEnclave;

use crate::files::{self, Secret};
use crate::layout;

/// How long the host waits for aesmd. The enclave waits a little longer, to learn the cause.
pub const TIMEOUT: Duration = Duration::from_secs(20);
const GRACE: Duration = Duration::from_secs(5);

/// One question at a time.
#[derive(Serialize, Deserialize)]
pub struct Question {
    /// Random. It comes back in the answer.
    pub id: Vec<u8>,
    /// The report to quote. Without one, this asks for the quoting enclave's TARGETINFO.
    pub report: Option<Vec<u8>>,
}

/// The host's answer.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    /// The question's.
    pub id: Vec<u8>,
    /// What was asked for, or why there is none.
    pub result: Result<Vec<u8>, String>,
}

/// Calls `check` until it gives a value, for about `limit`. It trusts no clock to move.
pub(crate) fn wait<T>(limit: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let mut slept = Duration::ZERO;
    loop {
        match check() {
            None if slept < limit => {
                let pause = (slept / 4).clamp(Duration::from_millis(2), Duration::from_millis(250));
                sleep(pause);
                slept += pause;
            }
            found => return found,
        }
    }
}

/// The host of the node in a folder.
pub(crate) struct Host(Mutex<PathBuf>);

impl Host {
    pub fn new(folder: &Path) -> Self {
        Self(Mutex::new(folder.into()))
    }

    fn ask(&self, report: Option<Vec<u8>>) -> Result<Vec<u8>> {
        let folder = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let question = Question { id: Secret::random(16)?.to_vec(), report };
        files::replace(&folder.join(layout::QUOTING_QUESTION), &serde_json::to_vec(&question)?)?;
        let answer = wait(TIMEOUT + GRACE, || {
            let json = files::read(&folder.join(layout::QUOTING_ANSWER), files::SMALL).ok()??;
            serde_json::from_slice::<Answer>(&json).ok().filter(|it| it.id == question.id)
        });
        let Some(answer) = answer else { bail!("`tunic` does not answer the enclave") };
        answer.result.map_err(|cause| anyhow!(cause))
    }
}

impl QuotingEnclave for Host {
    fn target_info(&self) -> Result<Vec<u8>, PlatformError> {
        self.ask(None).map_err(no_quote)
    }

    fn quote(&self, report: Vec<u8>) -> Result<Vec<u8>, PlatformError> {
        self.ask(Some(report)).map_err(no_quote)
    }
}

fn no_quote(cause: anyhow::Error) -> PlatformError {
    PlatformError::NoQuote(format!("{cause:#}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_to_an_earlier_question_does_not_count() {
        let folder = tempfile::tempdir().unwrap();
        let answer = |id, content: u8| {
            let json = serde_json::to_vec(&Answer { id, result: Ok(vec![content]) }).unwrap();
            files::replace(&folder.path().join(layout::QUOTING_ANSWER), &json).unwrap();
        };
        answer(vec![0; 16], 1);
        std::thread::scope(|scope| {
            let asking = scope.spawn(|| Host::new(folder.path()).target_info());
            let path = folder.path().join(layout::QUOTING_QUESTION);
            let json = wait(TIMEOUT, || std::fs::read(&path).ok()).unwrap();
            answer(serde_json::from_slice::<Question>(&json).unwrap().id, 2);
            assert_eq!(asking.join().unwrap().unwrap(), [2]);
        });
    }
}
