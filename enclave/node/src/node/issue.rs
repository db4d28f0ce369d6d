//! Has claims quoted on a thread of their own, so that the program never waits for the host.

use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};
use tunic_attest::{Claims, Evidence};

use crate::files;
use crate::parcel::Parcel;
use crate::vault::Vault;

/// Seconds between attempts while the disk or the platform fails.
pub(super) const RETRY_INTERVAL: u64 = 60;

/// Evidence on its way into a file. The platform limits how long that takes.
pub(super) struct Issue(JoinHandle<Result<Evidence>>);

impl Issue {
    /// `file` gets the evidence for `claims`: by itself, or in the `parcel` that it vouches for.
    pub fn begin(
        vault: &Vault,
        claims: Claims,
        parcel: Option<Parcel>,
        file: &str,
    ) -> Result<Self> {
        let (platform, path) = (vault.platform.clone(), vault.folder.join(file));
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
        Ok(Self(thread::Builder::new().spawn(issue)?))
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// Waits for the end.
    pub fn finish(self) -> Result<Evidence> {
        self.0.join().map_err(|_| anyhow!("the thread that quotes has failed"))?
    }
}
