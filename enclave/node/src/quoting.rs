//! Has the host fetch quotes.
//!
//! The host can answer anything, late or never. A false answer makes evidence that no verifier
//! accepts, a report holds nothing secret, and every wait has a limit.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tunic_attest::PlatformError;
use tunic_attest::crypto::random;
use tunic_attest::platform::QuotingEnclave;
use tunic_protocol::layout;
use tunic_protocol::quoting::{Answer, Question, TIMEOUT};

use crate::files;

/// The enclave waits so much longer than the host, to learn the cause.
const GRACE: Duration = Duration::from_secs(5);

/// Calls `check` until it gives a value, for about `limit`. It trusts no clock to move.
pub fn wait<T>(limit: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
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
pub struct Host(Mutex<PathBuf>);

impl Host {
    pub fn new(folder: &Path) -> Self {
        Self(Mutex::new(folder.into()))
    }

    fn ask(&self, report: Option<Vec<u8>>) -> Result<Vec<u8>> {
        let folder = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let question = Question { id: random::<16>().into(), report };
        files::replace_json(&folder.join(layout::QUOTING_QUESTION), &question)?;
        let answer = wait(TIMEOUT + GRACE, || {
            let answer: Answer = files::read_json(&folder, layout::QUOTING_ANSWER).ok()??;
            (answer.id == question.id).then_some(answer)
        });
        answer
            .context("`tunic` does not answer the enclave")?
            .result
            .map_err(|cause| anyhow!(cause))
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
