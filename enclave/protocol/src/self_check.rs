//! How a node would fare before a verifier who holds the same policy and collateral.
//!
//! It follows from files that the host has, so it tells the host nothing. `tunic status` runs the
//! same code for a node that does not answer.

use tunic_attest::{Check, DangerouslyUnbound, Evidence, Expect, Measurement};
use tunic_attest::{Purpose, TcbStatus, Verifier};

use crate::metrics::{by_label, plain};

/// A node's verdict on itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SelfCheck {
    verdict: Result<(), Check>,
    /// Known only while the collateral vouches for the quote.
    tcb_status: Option<TcbStatus>,
    policy_version: u64,
    policy_expires: u64,
    collateral_expires: Option<u64>,
    measurement_accepted: bool,
    measurement_expires: Option<u64>,
}

impl SelfCheck {
    /// Judges the node whose build of `program` is `measurement` as an authority would for admission.
    pub fn of(
        verifier: &Verifier,
        program: &str,
        measurement: &Measurement,
        evidence: Option<&Evidence>,
        now: u64,
    ) -> Self {
        let (mut verdict, mut quote) = (Err(Check::NoEvidence), None);
        if let Some(evidence) = evidence {
            let roles = &[evidence.dangerously_unverified_claims().role];
            let (binding, purpose) = (DangerouslyUnbound, Purpose::Admission);
            let expect = Expect { program, roles, binding, purpose };
            let appraised = verifier.authenticate(evidence, now).and_then(|authentic| {
                quote = Some(authentic.quote().clone());
                verifier.appraise(&authentic, &expect, now)
            });
            verdict = appraised.map(drop).map_err(|refusal| refusal.check);
        }

        let policy = verifier.policy().policy();
        let until = policy.listed_until(program, measurement);
        let expiries = verifier.collateral().in_use().map(|entry| entry.next_update);
        let own_expiry = quote.as_ref().map(|quote| quote.valid_until);
        Self {
            verdict,
            tcb_status: quote.map(|quote| quote.tcb_status),
            policy_version: policy.version,
            policy_expires: policy.expires,
            collateral_expires: expiries.chain(own_expiry).min(),
            measurement_accepted: policy.accepts(program, measurement, now).is_ok(),
            measurement_expires: until.filter(|&until| until != u64::MAX),
        }
    }

    /// The verdict as Prometheus text.
    pub fn metrics(&self) -> String {
        let verdict = self.verdict.err().map_or("attested", Check::name);
        let help = "The first check that the node's evidence fails, or attested";
        let mut text = by_label("tunic_attestation_info", help, "verdict", [(verdict, 1)]);
        let status = self.tcb_status.map_or("unknown".into(), |status| status.to_string());
        let help = "The vendor's verdict on the CPU's microcode and firmware";
        text += &by_label("tunic_tcb_info", help, "status", [(&*status, 1)]);

        let mut add = |name, help, value: Option<u64>| text += &plain(name, help, value);
        let help = "Whether the node's evidence passes its own policy and collateral";
        add("tunic_attested", help, Some(self.verdict.is_ok().into()));
        add("tunic_policy_version", "The policy in force", Some(self.policy_version));
        let help = "When the policy in force expires";
        add("tunic_policy_expiry_timestamp_seconds", help, Some(self.policy_expires));
        let help = "When the first part of the collateral expires";
        add("tunic_collateral_expiry_timestamp_seconds", help, self.collateral_expires);
        let help = "Whether the policy accepts the node's build";
        add("tunic_measurement_accepted", help, Some(self.measurement_accepted.into()));
        let help = "When the policy stops accepting the node's build";
        add("tunic_measurement_expiry_timestamp_seconds", help, self.measurement_expires);
        text
    }
}
