//! Signers' key files, and `policy keygen`.

use std::fmt;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use tunic_attest::{Hex, PolicyKey};
use tunic_common::{Outcome, files, print_report};
use zeroize::Zeroizing;

/// The options of `policy keygen`.
#[derive(Debug, clap::Args)]
pub struct Keygen {
    /// The file for the secret key
    file: PathBuf,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    public_key: Hex<32>,
    file: PathBuf,
}

impl Keygen {
    pub(super) fn run(self) -> Result<Outcome> {
        let public_key = create(&self.file)?.public();
        print_report(&Report { public_key, file: self.file }, self.json)?;
        Ok(Outcome::Fine)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Secret key  {} (keep it off the nodes' hosts)", self.file.display())?;
        writeln!(f, "Public key  {} (for --signer)", self.public_key)
    }
}

/// Makes a key in a new file. A key that is overwritten is lost for good, so none is.
pub(super) fn create(path: &Path) -> Result<PolicyKey> {
    let key = PolicyKey::generate();
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
        .and_then(|mut file| file.write_all(&key.to_file_bytes()).and_then(|()| file.sync_all()))
        .with_context(|| format!("cannot make the key {}; choose a new file", path.display()))?;
    Ok(key)
}

pub(super) fn load(path: &Path) -> Result<PolicyKey> {
    let bytes = Zeroizing::new(files::read("key", path, 4096)?);
    PolicyKey::from_file_bytes(&bytes).with_context(|| format!("cannot use {}", path.display()))
}
