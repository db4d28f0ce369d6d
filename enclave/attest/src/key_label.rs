//! Which builds can hold a relay's onion key, and under which tor options it serves.
//!
//! A key gets its label at birth and keeps it. The node enforces the label with the CPU's help
//! alone, so it holds whatever policy the operator signs, shows or rolls back to afterwards.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::crypto::sha256;
use crate::{Check, Hex, Measurement, Policy, Refusal, Role};

/// Labels travel in descriptors, whose size tor limits.
const MAX_BUILDS: usize = 4;

/// Seconds before its `until` at which a build is left out, so that the keys that name it have
/// left the consensus when verifiers stop accepting them.
pub const NOTICE: u64 = 24 * 60 * 60;

/// The label of a relay's short-term keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyLabel {
    /// The policy that it was made from; 0 for none.
    pub policy_version: u64,
    /// The [digest](Self::digest_of) of the only `tor_options` under which the keys serve.
    pub options: Option<Hex<32>>,
    /// The builds that can hold the onion key. The signing key never leaves the one that made it.
    pub builds: BTreeSet<Measurement>,
}

impl KeyLabel {
    /// The label for keys that the build `own` makes now, under `policy`.
    pub fn new(policy: Option<&Policy>, own: Measurement, now: u64) -> Self {
        let mut builds = BTreeSet::from([own]);
        if let Some(policy) = policy {
            let soon = policy.clamp(now).saturating_add(NOTICE);
            builds.extend(policy.builds(Role::Relay.program(), soon));
        }
        Self {
            policy_version: policy.map_or(0, |policy| policy.version),
            options: Self::digest_of(policy.map_or(&[], |policy| &policy.tor_options)),
            builds: if builds.len() <= MAX_BUILDS { builds } else { [own].into() },
        }
    }

    /// The digest of a policy's `tor_options`. A private network's have none: its users trust its
    /// signers anyway, who must be able to change an authority without stopping every relay.
    pub fn digest_of(tor_options: &[String]) -> Option<Hex<32>> {
        let is_private = |line: &String| line.split_whitespace().eq(["EnableRemoteAttest", "1"]);
        let lines: String = tor_options.iter().flat_map(|line| [line, "\n"]).collect();
        (!tor_options.iter().any(is_private))
            .then(|| Hex(sha256(&[b"tunic tor options 1\0", lines.as_bytes()])))
    }

    /// Refuses keys that a build can hold which `policy` no longer accepts. A label from a newer
    /// policy passes: the same signers have listed its builds since.
    pub(crate) fn check(&self, policy: &Policy, now: u64) -> Result<(), Refusal> {
        if self.policy_version > policy.version {
            return Ok(());
        }
        let accepted = policy.builds(Role::Relay.program(), now);
        let Some(build) = self.builds.difference(&accepted).next() else { return Ok(()) };
        let detail = format!(
            "the build {build} can hold its onion key, and policy version {} does not accept that \
             build; the node makes a new key when it gets this policy",
            policy.version
        );
        Err(Refusal::new(Check::Measurement, detail))
    }
}
