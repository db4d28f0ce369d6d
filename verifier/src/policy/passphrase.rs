//! The passphrase of a signer's key: from a file in scripts, and otherwise from the terminal.

use std::io::{IsTerminal, stderr, stdin};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tunic_common::text;
use zeroize::Zeroizing;

/// OpenSSL cuts a longer one short.
const MAX_LEN: usize = 1000;

/// A passphrase that OpenSSL can take.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Passphrase(Zeroizing<Vec<u8>>);

impl Passphrase {
    fn new(bytes: &[u8]) -> Result<Self> {
        let fits = bytes.len() <= MAX_LEN && !bytes.contains(&0);
        ensure!(fits, "a passphrase is text of at most {MAX_LEN} bytes");
        Ok(Self(bytes.to_vec().into()))
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The first line of a file. An empty one is a script's mistake, and no wish for a plain key.
    pub(super) fn read(path: &Path) -> Result<Self> {
        let file = Zeroizing::new(text::read("passphrase", path, 16 << 10)?);
        let line = file.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
        ensure!(!line.is_empty(), "the first line of {} holds no passphrase", path.display());
        Self::new(line).with_context(|| format!("cannot use {}", path.display()))
    }

    pub(super) fn ask(prompt: &str) -> Result<Self> {
        let typed = rpassword::prompt_password(prompt).map(Zeroizing::new);
        Self::new(typed.context("cannot ask for the passphrase; use --passphrase-file")?.as_bytes())
    }

    /// The passphrase that `key` is to get: the one in `file`, or else what a person types twice.
    pub(super) fn choose(key: &Path, file: Option<&Path>) -> Result<Option<Self>> {
        if file.is_some() || !is_attended() {
            return file.map(Self::read).transpose();
        }
        let typed = Self::ask(&format!("New passphrase for {} (empty for none): ", key.display()))?;
        if typed.0.is_empty() {
            return Ok(None);
        }
        ensure!(typed == Self::ask("Again: ")?, "the passphrases differ; nothing was written");
        Ok(Some(typed))
    }
}

/// Whether a person is there to answer a question that a script would not expect.
pub(super) fn is_attended() -> bool {
    stdin().is_terminal() && stderr().is_terminal()
}
