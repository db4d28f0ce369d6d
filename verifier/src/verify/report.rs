//! What all of `verify`'s reports share.

use std::fmt;

use serde::Serialize;
use tunic_attest::text::printable;
use tunic_attest::{Check, PolicyRoot, Refusal, TcbStatus, Verifier};
use tunic_trust::SIMULATED;

/// What a verdict rests on.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Basis {
    simulated: bool,
    policy_root: PolicyRoot,
    policy_version: u64,
}

impl Basis {
    /// That of the verdicts of `verifier`.
    pub fn new(verifier: &Verifier) -> Self {
        let (policy_root, policy) = (verifier.policy().root(), verifier.policy().policy());
        let (simulated, policy_version) = (policy.is_simulated(), policy.version);
        Self { simulated, policy_root, policy_version }
    }
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.simulated {
            writeln!(f, "{SIMULATED}")?;
        }
        writeln!(f, "Policy version {} under root {}", self.policy_version, self.policy_root)
    }
}

/// The members that every verdict has in JSON.
#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    /// Whether every check passed.
    pub ok: bool,
    /// The one that failed.
    pub check: Option<Check>,
    /// How.
    pub detail: Option<String>,
}

impl Verdict {
    pub(super) fn of<T>(result: &Result<T, Refusal>) -> Self {
        let refusal = result.as_ref().err();
        let (check, detail) = refusal.map(|r| (r.check, r.detail.clone())).unzip();
        Self { ok: result.is_ok(), check, detail }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.check.zip(self.detail.as_ref()) {
            Some((check, detail)) => write!(f, "REFUSED {check}: {detail}"),
            None => write!(f, "VERIFIED"),
        }
    }
}

pub(super) fn field(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    value: impl fmt::Display,
) -> fmt::Result {
    writeln!(f, "  {name:<18} {value}")
}

pub(super) fn tcb(status: TcbStatus, advisories: &[String]) -> String {
    match advisories {
        [] => status.to_string(),
        _ => format!("{status} ({})", printable(&advisories.join(", "), 1000)),
    }
}
