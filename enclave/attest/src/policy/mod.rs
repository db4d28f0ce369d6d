//! What a network's signers accept.

mod file;
mod signed;
mod terms;
mod trusted_path;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use file::{KeySet, PolicyFile, Signatures};
pub use signed::SignedPolicy;
pub use terms::{AttestationRoot, Bandwidth, BirthMinimum, Machines, Release, TunnelTerms};
pub use trusted_path::{ClockSource, ClockTerms, TimeServer, TrustedPath};

use crate::text::utc;
use crate::{Check, Measurement, Refusal, Role, TcbStatus, Tunnel, require};

/// The body of a policy. An unknown member could be a restriction, so it is refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// Starts at 1 and rises with every change.
    pub version: u64,
    /// A verifier's time never goes below this.
    pub issued: u64,
    /// After this, nobody is admitted and no state is handed over.
    pub expires: u64,
    /// The accepted builds of each program.
    pub programs: BTreeMap<String, Vec<Release>>,
    /// Who vouches for CPUs.
    pub attestation_root: AttestationRoot,
    /// The accepted TCB statuses.
    pub tcb_statuses: Vec<TcbStatus>,
    /// Until when a CPU whose only fault is to be out of date is accepted.
    pub out_of_date_until: Option<u64>,
    /// The oldest TCB evaluation that collateral may be from.
    pub min_tcb_evaluation: u32,
    /// Which machines count. Left out when unset, so that release 0.1.0 reads the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machines: Option<Machines>,
    /// Whether identities that may be known outside an enclave are accepted.
    pub allow_imported: bool,
    /// An identity born below this counts as imported.
    pub min_birth: BirthMinimum,
    /// How many relays authorities admit on one CPU.
    pub max_relays_per_cpu: Option<u32>,
    /// How attested traffic caps a relay's weight.
    pub bandwidth: Option<Bandwidth>,
    /// The firmware that nodes believe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trusted_path: Option<TrustedPath>,
    /// Who must be in a tunnel. Likewise left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<TunnelTerms>,
    /// The network's own tor options, one torrc line each.
    pub tor_options: Vec<String>,
}

impl Policy {
    /// Whether CPUs are vouched for by a throwaway root, which protects nothing.
    pub fn is_simulated(&self) -> bool {
        self.attestation_root != AttestationRoot::Intel
    }

    /// The time to judge by: a clock set back counts for no less than the issue time.
    pub fn clamp(&self, now: u64) -> u64 {
        now.max(self.issued)
    }

    /// Refuses once the policy has expired.
    pub fn check_fresh(&self, now: u64) -> Result<(), Refusal> {
        require!(
            self.clamp(now) <= self.expires,
            PolicyExpired,
            "policy version {} expired at {}; get a newer one from its signers",
            self.version,
            utc(self.expires)
        );
        Ok(())
    }

    /// The builds of `program` that are accepted at the time `now`.
    pub fn builds(&self, program: &str, now: u64) -> BTreeSet<Measurement> {
        let listed = self.programs.get(program).into_iter().flatten().map(|it| it.measurement);
        listed.filter(|build| self.accepts(program, build, now).is_ok()).collect()
    }

    /// The last moment at which a build is accepted, if it is listed; `u64::MAX` for no end.
    pub fn listed_until(&self, program: &str, measurement: &Measurement) -> Option<u64> {
        let releases = self.programs.get(program).into_iter().flatten();
        let listed = releases.filter(|release| release.measurement == *measurement);
        listed.map(|release| release.until.unwrap_or(u64::MAX)).max()
    }

    /// Refuses a build that is not listed for `program`, or no longer.
    pub fn accepts(
        &self,
        program: &str,
        measurement: &Measurement,
        now: u64,
    ) -> Result<(), Refusal> {
        let version = self.version;
        let cause = match self.listed_until(program, measurement) {
            Some(until) if self.clamp(now) <= until => return Ok(()),
            Some(until) => format!("accepted it for {program} only until {}", utc(until)),
            None => format!("does not list it for {program}"),
        };
        let detail = format!("the build is {measurement}, and policy version {version} {cause}");
        Err(Refusal::new(Check::Measurement, detail))
    }

    /// Refuses a node in `role` that serves without the tunnel demanded of it.
    pub fn accepts_tunnel(&self, role: Role, tunnel: Option<&Tunnel>) -> Result<(), Refusal> {
        let terms = self.tunnel.as_ref().filter(|terms| terms.roles.contains(&role));
        let Some(TunnelTerms { gateways, .. }) = terms else { return Ok(()) };
        let cause = match tunnel.map(|tunnel| tunnel.gateway) {
            Some(gateway) if gateways.is_empty() || gateways.contains(&gateway) => return Ok(()),
            Some(gateway) => format!("does not list the gateway {gateway}"),
            None => format!("demands a tunnel in the {role} role, and the node has none"),
        };
        let detail = format!(
            "policy version {} {cause}; name a gateway that it accepts in the node's tunnel.toml, \
             run `tunic tunnel`, and start the node again",
            self.version
        );
        Err(Refusal::new(Check::Tunnel, detail))
    }

    /// Refuses values that a node could not obey safely. Signers' tools refuse more.
    pub fn validate(&self) -> Result<(), Refusal> {
        require!(self.version > 0, Policy, "version must be at least 1");
        require!(self.max_relays_per_cpu != Some(0), Policy, "max_relays_per_cpu must be above 0");
        self.trusted_path.iter().flat_map(|it| &it.clock).try_for_each(ClockTerms::validate)?;
        for line in &self.tor_options {
            let single = !line.contains(char::is_control) && !line.ends_with('\\');
            require!(single, Policy, "tor option {line:?} must be one line, with no continuation");
        }
        Ok(())
    }
}
