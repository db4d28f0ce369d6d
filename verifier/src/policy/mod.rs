//! `tunic policy`: makes, signs and shows policies.

mod amend;
mod changes;
pub mod draft;
mod draft_trusted_path;
mod fleet;
mod follow;
mod init;
mod keys;
mod passphrase;
mod pkcs8;
mod publish;
mod release;
mod renew;
mod show;
mod sign;
pub(crate) mod tor_options;
mod withdraw;

use std::path::Path;

use anyhow::{Context, Result};
use tunic_attest::policy::PolicyFile;
use tunic_attest::{Policy, SignedPolicy};
use tunic_common::{Outcome, files, text};

pub use follow::Source;
pub(crate) use init::simulated_root;

const DAY: u64 = 86_400;
/// How long a policy lasts by default.
const LIFETIME_DAYS: u64 = 90;

/// Make, sign and show policies
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Make a key, a draft and a signed policy in one step, and print the root
    Init(init::Init),
    /// Make a signer's key
    Keygen(keys::Keygen),
    /// Give a signer's key a passphrase, or change or remove it
    Passphrase(keys::ChangePassphrase),
    /// Sign an edited draft, or add a signature to a policy
    Sign(sign::Sign),
    /// Sign the same terms with a later expiry
    Renew(renew::Renew),
    /// Accept a release's builds, and retire those before it
    Release(release::Release),
    /// Stop accepting a build, because it is retired or has leaked
    Withdraw(withdraw::Withdraw),
    /// Hand a policy to other signers; the root stays
    Rotate(sign::Rotate),
    /// Check a policy, and show its root, signers and terms
    Show(show::Show),
    /// Write a policy and its releases' records as static files, for others to follow
    Publish(publish::Publish),
    /// Fetch the policy that signers publish, and never go back to an older one
    Follow(follow::Follow),
}

impl Command {
    /// Runs the command.
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Init(command) => command.run(),
            Self::Keygen(command) => command.run(),
            Self::Passphrase(command) => command.run(),
            Self::Sign(command) => command.run(),
            Self::Renew(command) => command.run(),
            Self::Release(command) => command.run(),
            Self::Withdraw(command) => command.run(),
            Self::Rotate(command) => command.run(),
            Self::Show(command) => command.run(),
            Self::Publish(command) => command.run(),
            Self::Follow(command) => command.run(),
        }
    }
}

/// Reads a policy that may lack signatures.
pub(crate) fn load(path: &Path) -> Result<(PolicyFile, Policy)> {
    PolicyFile::parse(&text::read("policy", path, SignedPolicy::MAX_LEN)?)
        .and_then(|file| file.dangerously_unverified_policy().map(|policy| (file, policy)))
        .and_then(|(file, policy)| tunic_signing::check_sense(&policy).map(|()| (file, policy)))
        .with_context(|| format!("cannot use {}", path.display()))
}

/// Writes a policy, unless it is past the limits of those who read it.
fn save(path: &Path, file: &PolicyFile) -> Result<()> {
    let bytes = tunic_signing::to_bytes(file);
    PolicyFile::parse(&bytes).context("no node could read this policy")?;
    files::write(path, bytes)
}
