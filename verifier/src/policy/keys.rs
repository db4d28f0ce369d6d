//! Signers' key files, `policy keygen` and `policy passphrase`.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tunic_attest::Ed25519Key;
use tunic_common::{Outcome, files, print_report, say, secret, text};
use tunic_signing::PolicyKey;
use zeroize::Zeroizing;

use super::passphrase::{Passphrase, is_attended};
use super::pkcs8;

const MAX_LEN: usize = 16 << 10;

/// The options of `policy keygen`.
#[derive(Debug, clap::Args)]
pub struct Keygen {
    /// The file for the secret key
    file: PathBuf,
    #[command(flatten)]
    protection: Protection,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

/// The options of `policy passphrase`.
#[derive(Debug, clap::Args)]
pub struct ChangePassphrase {
    /// The secret key
    file: PathBuf,
    /// Read its present passphrase, if it has one, from this file [default: ask]
    #[arg(long, value_name = "FILE")]
    old_passphrase_file: Option<PathBuf>,
    #[command(flatten)]
    protection: Protection,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Args)]
pub(super) struct Protection {
    /// Read the key's passphrase from this file [default: ask, on a terminal]
    #[arg(long, value_name = "FILE")]
    pub(super) passphrase_file: Option<PathBuf>,
    /// Leave the key without a passphrase, and do not ask
    #[arg(long, conflicts_with = "passphrase_file")]
    no_passphrase: bool,
}

#[derive(Serialize)]
struct Report {
    public_key: Ed25519Key,
    file: PathBuf,
    encrypted: bool,
}

impl Keygen {
    pub(super) fn run(self) -> Result<Outcome> {
        let (key, encrypted) = create(&self.file, &self.protection)?;
        print_report(&Report { public_key: key.public(), file: self.file, encrypted }, self.json)?;
        Ok(Outcome::Fine)
    }
}

impl ChangePassphrase {
    pub(super) fn run(self) -> Result<Outcome> {
        let Self { file, old_passphrase_file, protection, json } = self;
        ensure!(
            protection.passphrase_file.is_some() || protection.no_passphrase || is_attended(),
            "there is no terminal to ask at; give --passphrase-file or --no-passphrase"
        );
        let key = load(
            &file,
            old_passphrase_file.map(|it| Passphrase::read(&it)).transpose()?.as_slice(),
        )?;
        let passphrase = protection.choose(&file)?;
        // Replacing a link would leave the old key where it leads.
        let real = file.canonicalize()?;
        secret::hide_from_git(&real)?;
        files::write_private(&real, encode(&key, passphrase.as_ref())?)?;
        say!("Any earlier copy of {} still opens as it did.", file.display());
        let encrypted = passphrase.is_some();
        print_report(&Report { public_key: key.public(), file, encrypted }, json)?;
        Ok(Outcome::Fine)
    }
}

impl Protection {
    fn choose(&self, key: &Path) -> Result<Option<Passphrase>> {
        if self.no_passphrase {
            return Ok(None);
        }
        Passphrase::choose(key, self.passphrase_file.as_deref())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.encrypted { "under a passphrase" } else { "with no passphrase" };
        writeln!(f, "Secret key  {}, {state} (keep it off the nodes' hosts)", self.file.display())?;
        writeln!(f, "Public key  {} (for --signer)", self.public_key)
    }
}

/// Makes a key in a new file, and says whether that is encrypted.
pub(super) fn create(path: &Path, protection: &Protection) -> Result<(PolicyKey, bool)> {
    ensure!(!path.exists(), "the key {} exists; choose a new file", path.display());
    let (key, passphrase) = (PolicyKey::generate(), protection.choose(path)?);
    secret::create(path, &encode(&key, passphrase.as_ref())?)?;
    Ok((key, passphrase.is_some()))
}

fn encode(key: &PolicyKey, passphrase: Option<&Passphrase>) -> Result<Zeroizing<Vec<u8>>> {
    match passphrase {
        Some(passphrase) => Ok(pkcs8::encrypt(key, passphrase)?.into_bytes().into()),
        None => Ok(key.to_file_bytes()),
    }
}

/// Reads a key. One that is encrypted opens with any of `passphrases`; given none, this asks.
pub(super) fn load(path: &Path, passphrases: &[Passphrase]) -> Result<PolicyKey> {
    let file = Zeroizing::new(text::read("key", path, MAX_LEN)?);
    let holds = |label: &str| {
        str::from_utf8(&file).is_ok_and(|text| text.contains(&format!("-----BEGIN {label}-----")))
    };
    let key = if holds(pkcs8::ENCRYPTED) {
        decrypt(path, &file, passphrases)
    } else if holds(pkcs8::PLAIN) {
        pkcs8::open(&file, &Passphrase::default()).and_then(|key| key.context("it is damaged"))
    } else {
        PolicyKey::from_file_bytes(&file).map_err(Into::into)
    };
    key.with_context(|| format!("cannot use {}", path.display()))
}

fn decrypt(path: &Path, pem: &[u8], given: &[Passphrase]) -> Result<PolicyKey> {
    let ask = || Passphrase::ask(&format!("Passphrase of {}: ", path.display()));
    for passphrase in given.iter().chain(&given.is_empty().then(ask).transpose()?) {
        if let Some(key) = pkcs8::open(pem, passphrase)? {
            return Ok(key);
        }
    }
    bail!("the passphrase is wrong, or the file is damaged")
}
