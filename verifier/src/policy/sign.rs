//! `policy sign` and `policy rotate`. The file passes from signer to signer until it verifies.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tunic_attest::policy::PolicyFile;
use tunic_attest::{Ed25519Key, Policy, PolicyRoot, SignedPolicy};
use tunic_common::{Outcome, now, print_report, text};
use tunic_signing::{check_sense, key_set, to_bytes, unsigned};

use super::passphrase::Passphrase;
use super::show::{Report, rotation_tallies};
use super::{changes, draft, fleet, keys, load, save, tor_options};

/// The options of `policy sign`.
#[derive(Debug, clap::Args)]
#[command(mut_arg("key", |key| key.required(true)))]
pub struct Sign {
    #[command(flatten)]
    common: Common,
    /// Replace the policy's terms with this draft's
    #[arg(long, value_name = "FILE")]
    draft: Option<PathBuf>,
    /// Let the draft lower min_birth.policy_version, which trusts identities again after a leak
    #[arg(long, requires = "draft")]
    lower_min_birth: bool,
}

/// The options of `policy rotate`.
#[derive(Debug, clap::Args)]
pub struct Rotate {
    #[command(flatten)]
    common: Common,
    /// A public key of the new set; repeat for each, those who stay included
    #[arg(long, value_name = "HEX", required = true)]
    signer: Vec<Ed25519Key>,
    /// How many of the new set must sign
    #[arg(long, value_name = "K")]
    threshold: u8,
}

#[derive(Debug, clap::Args)]
pub(super) struct Common {
    /// The policy file
    policy: PathBuf,
    /// Sign with this secret key; repeat for more
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// Read a key's passphrase from this file; repeat for more [default: ask]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Vec<PathBuf>,
    /// Stop unless the policy has this root
    #[arg(long, value_name = "HEX")]
    root: Option<PolicyRoot>,
    /// Say which nodes in these records of a fleet's a change shuts out [default: records beside the policy]
    #[arg(long, value_name = "DIR")]
    records: Option<PathBuf>,
    /// Write here instead of over the policy file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Sign {
    pub(super) fn run(self) -> Result<Outcome> {
        let (file, held) = self.common.load()?;
        let next = self.draft.as_ref().map(|path| read_change(path, &file, &held)).transpose()?;
        let Some(next) = next.flatten() else { return self.common.finish(file, held, Vec::new()) };
        let (old, new) = (held.min_birth.policy_version, next.min_birth.policy_version);
        ensure!(
            new >= old || self.lower_min_birth,
            "the draft lowers min_birth.policy_version from {old} to {new}, as one from before a \
             withdrawal does; start from `tunic policy show --draft`, or pass --lower-min-birth"
        );
        let changes = self.common.changes(&held, &next)?;
        self.common.finish(unsigned(file.key_sets, &next), next, changes)
    }
}

/// The draft's policy, or `None` if the file holds it already, signatures and all.
fn read_change(path: &Path, file: &PolicyFile, held: &Policy) -> Result<Option<Policy>> {
    let bytes = text::read("draft", path, SignedPolicy::MAX_LEN)?;
    if draft::says(&bytes, held) {
        return Ok(None);
    }
    let next =
        draft::parse(&bytes, now()).with_context(|| format!("cannot use {}", path.display()))?;
    tor_options::check(&next.tor_options, &held.tor_options)
        .with_context(|| format!("cannot use {}", path.display()))?;
    // A version that is not fully signed is on no node yet, and may still be corrected.
    let in_force = SignedPolicy::verify(&to_bytes(file), &file.root()).is_ok();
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
        SignedPolicy::verify(&to_bytes(&file), &file.root())
            .context("only a fully signed policy can pass to other signers")?;
        let mut key_sets = file.key_sets;
        key_sets.push(key_set(self.threshold, self.signer)?);
        (policy.version, policy.issued) = (policy.version.saturating_add(1), now());
        check_sense(&policy).context("the policy has expired; run `tunic policy renew` first")?;
        self.common.finish(unsigned(key_sets, &policy), policy, Vec::new())
    }
}

impl Common {
    /// Where `policy init` puts the policy's draft, and whether the policy is to be overwritten.
    pub(super) fn draft(&self) -> (PathBuf, bool) {
        (
            self.policy.with_extension("toml"),
            self.out.as_ref().is_none_or(|out| *out == self.policy),
        )
    }

    /// What the step from `held` to `next` does, in words.
    pub(super) fn changes(&self, held: &Policy, next: &Policy) -> Result<Vec<String>> {
        let mut changes = changes::describe(held, next);
        let beside =
            Some(self.policy.with_file_name("records")).filter(|it| it.join("nodes").is_dir());
        if let Some(records) = self.records.clone().or(beside) {
            changes.extend(fleet::shut_out(&records, held, next)?);
        } else if next.min_tcb_evaluation > held.min_tcb_evaluation {
            changes.push(
                "Each machine that is out of date by the new TCB evaluation is refused, unless \
                 out_of_date_until gives it time. With --records, this names them."
                    .into(),
            );
        }
        Ok(changes)
    }

    /// Where the signed policy goes.
    pub(super) fn out(&self) -> &Path {
        self.out.as_ref().unwrap_or(&self.policy)
    }

    pub(super) fn load(&self) -> Result<(PolicyFile, Policy)> {
        let (file, policy) = load(&self.policy)?;
        let (found, wanted) = (file.root(), self.root.unwrap_or(file.root()));
        ensure!(found == wanted, "the policy has root {found}, not {wanted}; nothing was signed");
        Ok((file, policy))
    }

    /// Signs with each key, saves and reports.
    pub(super) fn finish(
        self,
        file: PolicyFile,
        policy: Policy,
        changes: Vec<String>,
    ) -> Result<Outcome> {
        self.finish_with(file, |file, root| Report::new(file, policy, root).with_changes(changes))?;
        Ok(Outcome::Fine)
    }

    /// Signs with each key, saves, and prints the `report` on the result.
    pub(super) fn finish_with(
        &self,
        mut file: PolicyFile,
        report: impl FnOnce(&PolicyFile, Option<PolicyRoot>) -> Report,
    ) -> Result<PolicyFile> {
        let passphrases = self.passphrase_file.iter().map(|path| Passphrase::read(path));
        let passphrases = passphrases.collect::<Result<Vec<_>>>()?;
        let outgoing_needed = rotation_tallies(&file).is_some_and(|[old, _]| !old.is_met());
        for path in &self.key {
            let key = keys::load(path, &passphrases)?;
            let is_current =
                file.key_sets.last().is_some_and(|set| set.keys.contains(&key.public()));
            ensure!(
                (is_current || outgoing_needed) && key.sign(&mut file),
                "{} (public key {}) is not one of this policy's signers; \
                 `tunic policy show` lists them",
                path.display(),
                key.public()
            );
        }
        save(self.out(), &file)?;
        print_report(&report(&file, self.root), self.json)?;
        Ok(file)
    }
}
