//! `policy sign` and `policy rotate`. The file passes from signer to signer until it verifies.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tunic_attest::policy::{KeySet, PolicyFile};
use tunic_attest::{Hex, Policy, PolicyRoot, SignedPolicy};
use tunic_common::{Outcome, files, now, print_report};

use super::show::{Report, rotation_tallies};
use super::{draft, keys, load, save};

/// The options of `policy sign`.
#[derive(Debug, clap::Args)]
#[command(mut_arg("key", |key| key.required(true)))]
pub struct Sign {
    #[command(flatten)]
    common: Common,
    /// Replace the policy's terms with this draft's
    #[arg(long, value_name = "FILE")]
    draft: Option<PathBuf>,
}

/// The options of `policy rotate`.
#[derive(Debug, clap::Args)]
pub struct Rotate {
    #[command(flatten)]
    common: Common,
    /// A public key of the new set; repeat for each, those who stay included
    #[arg(long, value_name = "HEX", required = true)]
    signer: Vec<Hex<32>>,
    /// How many of the new set must sign
    #[arg(long, value_name = "K")]
    threshold: u8,
}

#[derive(Debug, clap::Args)]
struct Common {
    /// The policy file
    policy: PathBuf,
    /// Sign with this secret key; repeat for more
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// Stop unless the policy has this root
    #[arg(long, value_name = "HEX")]
    root: Option<PolicyRoot>,
    /// Write here instead of over the policy file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Sign {
    pub(super) fn run(self) -> Result<Outcome> {
        let (mut file, mut policy) = self.common.load()?;
        if let Some(path) = &self.draft
            && let Some(next) = read_change(path, &file, &policy)?
        {
            (file, policy) = (PolicyFile::new(file.key_sets, &next), next);
        }
        self.common.finish(file, policy)
    }
}

/// The draft's policy, or `None` if the file holds it already, signatures and all.
fn read_change(path: &Path, file: &PolicyFile, held: &Policy) -> Result<Option<Policy>> {
    let bytes = files::read("draft", path, SignedPolicy::MAX_LEN)?;
    if draft::parse(&bytes, held.issued).is_ok_and(|same| same == *held) {
        return Ok(None);
    }
    let next =
        draft::parse(&bytes, now()).with_context(|| format!("cannot use {}", path.display()))?;
    // A version that is not fully signed is on no node yet, and may still be corrected.
    let in_force = SignedPolicy::verify(&file.to_bytes(), &file.root()).is_ok();
    let least = held.version.saturating_add(in_force.into());
    ensure!(
        next.version >= least,
        "the draft has version {}, which nodes that hold version {} would refuse; \
         set `version = {least}` in {}",
        next.version,
        held.version,
        path.display()
    );
    Ok(Some(next))
}

impl Rotate {
    pub(super) fn run(self) -> Result<Outcome> {
        let (file, mut policy) = self.common.load()?;
        SignedPolicy::verify(&file.to_bytes(), &file.root())
            .context("only a fully signed policy can pass to other signers")?;
        let mut key_sets = file.key_sets;
        key_sets.push(KeySet::new(self.threshold, self.signer)?);
        (policy.version, policy.issued) = (policy.version.saturating_add(1), now());
        policy
            .validate()
            .context("the policy has expired; sign a draft with a later expiry first")?;
        self.common.finish(PolicyFile::new(key_sets, &policy), policy)
    }
}

impl Common {
    fn load(&self) -> Result<(PolicyFile, Policy)> {
        let (file, policy) = load(&self.policy)?;
        let (found, wanted) = (file.root(), self.root.unwrap_or(file.root()));
        ensure!(found == wanted, "the policy has root {found}, not {wanted}; nothing was signed");
        Ok((file, policy))
    }

    fn finish(self, mut file: PolicyFile, policy: Policy) -> Result<Outcome> {
        let outgoing_needed = rotation_tallies(&file).is_some_and(|[old, _]| !old.is_met());
        for path in &self.key {
            let key = keys::load(path)?;
            let is_current =
                file.key_sets.last().is_some_and(|set| set.keys.contains(&key.public()));
            ensure!(
                (is_current || outgoing_needed) && file.sign(&key),
                "{} (public key {}) is not one of this policy's signers; \
                 `tunic policy show` lists them",
                path.display(),
                key.public()
            );
        }
        save(self.out.as_ref().unwrap_or(&self.policy), &file)?;
        print_report(&Report::new(&file, policy, self.root), self.json)?;
        Ok(Outcome::Fine)
    }
}
