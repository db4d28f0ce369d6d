//! `policy show`, whose report the other commands print too.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use tunic_attest::policy::{KeySet, PolicyFile, Signatures, TrustedPath};
use tunic_attest::text::{printable, utc};
use tunic_attest::{Check, Ed25519Key, Policy, PolicyRoot, SignedPolicy};
use tunic_common::{Outcome, now, print_report};
use tunic_signing::to_bytes;
use tunic_trust::SIMULATED;

use super::{draft, load};

/// The options of `policy show`.
#[derive(Debug, clap::Args)]
pub struct Show {
    /// The policy file
    policy: PathBuf,
    /// The root that it must have [default: not checked]
    #[arg(long, value_name = "HEX")]
    root: Option<PolicyRoot>,
    /// Print a draft of the next version, to edit and sign
    #[arg(long, conflicts_with = "json")]
    draft: bool,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Show {
    pub(super) fn run(self) -> Result<Outcome> {
        let (file, mut policy) = load(&self.policy)?;
        if self.draft {
            // An expired policy is the usual reason to want a draft, but a forged one is no start.
            SignedPolicy::verify(&to_bytes(&file), &self.root.unwrap_or(file.root()))?;
            policy.version = policy.version.saturating_add(1);
            print_report(&draft::render(&policy), false)?;
            return Ok(Outcome::Fine);
        }
        let report = Report::new(&file, policy, self.root);
        print_report(&report, self.json)?;
        Ok(Outcome::of(report.ok))
    }
}

/// Who of a key set has signed something.
#[derive(Serialize)]
pub(super) struct Tally {
    threshold: u8,
    keys: Vec<Ed25519Key>,
    signed: Vec<Ed25519Key>,
}

impl Tally {
    fn new(set: &KeySet, message: &[u8], signatures: &Signatures) -> Self {
        Self {
            threshold: set.threshold,
            keys: set.keys.clone(),
            signed: set.signers(message, signatures),
        }
    }

    pub(super) fn is_met(&self) -> bool {
        self.signed.len() >= self.threshold.into()
    }

    fn show(&self, f: &mut fmt::Formatter<'_>, title: &str) -> fmt::Result {
        writeln!(f, "{title:<12}{} of {} must sign", self.threshold, self.keys.len())?;
        self.keys.iter().try_for_each(|key| {
            writeln!(
                f,
                "  {key} {}",
                if self.signed.contains(key) { "signed" } else { "not signed" }
            )
        })
    }
}

/// The outgoing and the incoming signers' consent to the last change of keys.
pub(super) fn rotation_tallies(file: &PolicyFile) -> Option<[Tally; 2]> {
    let [old, new] = file.key_sets.last_chunk()?;
    let message = file.rotation_messages().pop()?;
    Some([old, new].map(|set| Tally::new(set, &message, &new.signatures)))
}

#[derive(Serialize)]
pub(super) struct Report {
    ok: bool,
    check: Option<Check>,
    detail: Option<String>,
    simulated: bool,
    root: PolicyRoot,
    root_checked: bool,
    signers: Option<Tally>,
    rotations: usize,
    outgoing_signers: Option<Tally>,
    warnings: Vec<&'static str>,
    /// What this version does to builds and identities, if it has just been made.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changes: Vec<String>,
    /// What remains for the signer to do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    next_steps: Vec<String>,
    #[serde(flatten)]
    policy: Policy,
}

impl Report {
    pub(super) fn new(file: &PolicyFile, policy: Policy, root: Option<PolicyRoot>) -> Self {
        let verdict = SignedPolicy::verify(&to_bytes(file), &root.unwrap_or(file.root()))
            .and_then(|signed| signed.policy().check_fresh(now()));
        let ok = verdict.is_ok();
        let (check, detail) = verdict.err().map(|refusal| (refusal.check, refusal.detail)).unzip();
        let warnings = [
            (policy.programs.values().all(Vec::is_empty), "it accepts no build"),
            (
                policy.trusted_path.iter().any(TrustedPath::is_simulated),
                "it accepts the SIMULATED firmware, which protects nothing",
            ),
            (
                policy.tunnel.iter().any(|terms| terms.gateways.is_empty()),
                "it lists no gateway, so an operator's own will do, and sees every header",
            ),
            (
                policy.issued > now() + 3600,
                "it is issued in the future, and verifiers will take that for the time",
            ),
        ];
        Self {
            ok,
            check,
            detail,
            simulated: policy.is_simulated(),
            root: file.root(),
            root_checked: root.is_some(),
            signers: file
                .key_sets
                .last()
                .map(|set| Tally::new(set, &file.body_message(), &file.signatures)),
            rotations: file.key_sets.len() - 1,
            outgoing_signers: rotation_tallies(file).map(|[old, _]| old),
            warnings: warnings.into_iter().filter_map(|(due, text)| due.then_some(text)).collect(),
            changes: Vec::new(),
            next_steps: Vec::new(),
            policy,
        }
    }

    pub(super) fn with_changes(self, changes: Vec<String>) -> Self {
        Self { changes, ..self }
    }

    /// Adds `steps`, after the gathering of any signatures that are missing.
    pub(super) fn with_next_steps(self, steps: Vec<String>) -> Self {
        let is_short = self.signers.iter().any(|tally| !tally.is_met());
        let sign = "Have the other signers run `tunic policy sign` on this file. Until enough \
                    have, nothing changes.";
        Self {
            next_steps: is_short.then(|| sign.into()).into_iter().chain(steps).collect(),
            ..self
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let policy = &self.policy;
        if self.simulated {
            writeln!(f, "{SIMULATED}")?;
        }
        let caveat = if self.root_checked { "" } else { " (as the file says; not checked)" };
        writeln!(f, "Root        {}{caveat}", self.root)?;
        writeln!(f, "Version     {}, issued {}", policy.version, utc(policy.issued))?;
        writeln!(f, "Expires     {}", utc(policy.expires))?;
        self.signers.iter().try_for_each(|tally| tally.show(f, "Signers"))?;
        if let Some(tally) = &self.outgoing_signers {
            writeln!(
                f,
                "Key change  number {}, from these signers to those above",
                self.rotations
            )?;
            tally.show(f, "Outgoing")?;
        }
        // The draft's form shows every term, so a signer overlooks none.
        writeln!(f, "Terms")?;
        let hidden = ["#", "version =", "expires =", "simulated_root =", "note = \"\""];
        let draft = draft::render(policy);
        for line in draft.lines().filter(|line| !line.is_empty()) {
            if !hidden.iter().any(|start| line.starts_with(start)) {
                writeln!(f, "  {}", printable(line, SignedPolicy::MAX_LEN))?;
            }
        }
        self.changes.iter().try_for_each(|change| writeln!(f, "Change      {change}"))?;
        self.next_steps.iter().try_for_each(|step| writeln!(f, "To do       {step}"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "Warning     {warning}"))?;
        match self.check.zip(self.detail.as_ref()) {
            Some((check, detail)) => writeln!(f, "NOT VALID   {check}: {detail}"),
            None if self.root_checked => writeln!(f, "VALID"),
            None => writeln!(f, "VALID       under its own root; --root checks whose that is"),
        }
    }
}
