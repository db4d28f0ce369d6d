//! Has claims quoted on a thread of their own, so that the program never waits for the host.

use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};
use tunic_attest::{Claims, Evidence, Statement};
use tunic_protocol::parcel::Parcel;

use super::Node;
use crate::{Program, files, transfer};

/// Seconds between attempts while the disk or the platform fails.
const RETRY_INTERVAL: u64 = 60;

/// Whether there has been no failure, or none of late.
pub(super) fn may_retry(failed_at: Option<u64>, now: u64) -> bool {
    failed_at.is_none_or(|at| now.abs_diff(at) >= RETRY_INTERVAL)
}

/// Evidence on its way into a file. The platform limits how long that takes.
pub(super) struct Issue(JoinHandle<Result<Evidence>>);

impl<P: Program> Node<P> {
    pub(super) fn claims(&self, statement: Statement) -> Result<Claims> {
        transfer::claims(&self.vault, self.policy_version(), statement)
    }

    /// `file` gets the evidence for `statement`: by itself, or in the `parcel` that it vouches for.
    pub(super) fn issue(
        &self,
        statement: Statement,
        parcel: Option<Parcel>,
        file: &str,
    ) -> Result<Issue> {
        let claims = self.claims(statement)?;
        let (platform, path) = (self.vault.platform.clone(), self.vault.folder.join(file));
        let issue = move || {
            let evidence = Evidence::issue(&*platform, &claims)?;
            let bytes = match parcel {
                Some(mut parcel) => {
                    parcel.evidence = Some(evidence.clone());
                    parcel.to_bytes()
                }
                None => evidence.to_item().into_bytes(),
            };
            files::replace(&path, &bytes).map(|()| evidence)
        };
        Ok(Issue(thread::Builder::new().spawn(issue)?))
    }
}

impl Issue {
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// Waits for the end.
    pub fn finish(self) -> Result<Evidence> {
        self.0.join().map_err(|_| anyhow!("the thread that quotes has failed"))?
    }
}
