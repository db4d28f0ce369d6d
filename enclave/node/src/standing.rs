//! How a node would fare before a verifier who holds the same policy and collateral.
//!
//! It follows from files that the host has, so it tells the host nothing. `tunic status` runs the
//! same code for a node that does not answer.

use std::fmt;

use tunic_attest::{Check, DangerouslyUnbound, Evidence, Expect, Measurement, Purpose};
use tunic_attest::{TcbStatus, Verifier};

/// A node's verdict on itself. It prints as Prometheus text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    verdict: Result<(), Check>,
    /// Known only while the collateral vouches for the quote.
    tcb_status: Option<TcbStatus>,
    policy_version: u64,
    policy_expires: u64,
    collateral_expires: Option<u64>,
    measurement_accepted: bool,
    measurement_expires: Option<u64>,
}

impl Standing {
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
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut gauge = |name: &str, labels: &str, value: Option<u64>, help: &str| {
            let Some(value) = value else { return Ok(()) };
            writeln!(f, "# HELP {name} {help}\n# TYPE {name} gauge\n{name}{labels} {value}")
        };
        let verdict = self.verdict.err().map_or("attested", Check::name);
        let tcb_status = self.tcb_status.map_or("unknown".into(), |status| status.to_string());
        gauge(
            "tunic_attested",
            "",
            Some(self.verdict.is_ok().into()),
            "Whether the node's evidence passes its own policy and collateral",
        )?;
        gauge(
            "tunic_attestation_info",
            &format!("{{verdict=\"{verdict}\"}}"),
            Some(1),
            "The first check that the node's evidence fails, or attested",
        )?;
        gauge(
            "tunic_tcb_info",
            &format!("{{status=\"{tcb_status}\"}}"),
            Some(1),
            "The vendor's verdict on the CPU's microcode and firmware",
        )?;
        gauge("tunic_policy_version", "", Some(self.policy_version), "The policy in force")?;
        gauge(
            "tunic_policy_expiry_timestamp_seconds",
            "",
            Some(self.policy_expires),
            "When the policy in force expires",
        )?;
        gauge(
            "tunic_collateral_expiry_timestamp_seconds",
            "",
            self.collateral_expires,
            "When the first part of the collateral expires",
        )?;
        gauge(
            "tunic_measurement_accepted",
            "",
            Some(self.measurement_accepted.into()),
            "Whether the policy accepts the node's build",
        )?;
        gauge(
            "tunic_measurement_expiry_timestamp_seconds",
            "",
            self.measurement_expires,
            "When the policy stops accepting the node's build",
        )
    }
}
