//! How a node would fare before a verifier who holds the same policy and collateral.
//!
//! It follows from files that the host has, so it tells the host nothing. `tunic status` runs the
//! same code for a node that does not answer.

use tunic_attest::{Check, DangerouslyUnbound, Evidence, Expect, Measurement, Purpose, Verifier};

use crate::metrics::{by_label, plain};

/// Judges the node whose build of `program` is `measurement` as an authority would for admission,
/// and returns the verdict as Prometheus text.
pub fn self_check(
    verifier: &Verifier,
    program: &str,
    measurement: &Measurement,
    evidence: Option<&Evidence>,
    now: u64,
) -> String {
    // The quote is known only while the collateral vouches for it.
    let (mut failed, mut quote) = (Some(Check::NoEvidence), None);
    if let Some(evidence) = evidence {
        let roles = &[evidence.dangerously_unverified_claims().role];
        let (binding, purpose) = (DangerouslyUnbound, Purpose::Admission);
        let appraised = verifier.authenticate(evidence, now).and_then(|authentic| {
            quote = Some(authentic.quote().clone());
            verifier.appraise(&authentic, &Expect { program, roles, binding, purpose }, now)
        });
        failed = appraised.err().map(|refusal| refusal.check);
    }

    let verdict = failed.map_or("attested".into(), |check| check.to_string());
    let help = "The first check that the node's evidence fails, or attested";
    let mut text = by_label("tunic_attestation_info", help, "verdict", [(&*verdict, 1)]);
    let status = quote.as_ref().map_or("unknown".into(), |quote| quote.tcb.status.to_string());
    let help = "The vendor's verdict on the CPU's microcode and firmware";
    text += &by_label("tunic_tcb_info", help, "status", [(&*status, 1)]);

    let mut add = |name, help, value: Option<u64>| text += &plain(name, help, value);
    let help = "Whether the node's evidence passes its own policy and collateral";
    add("tunic_attested", help, Some(failed.is_none().into()));

    let expiries = verifier.collateral().in_use().map(|entry| entry.next_update);
    // A stranger's model that Intel has dropped expires unrefreshed, which is no fault.
    let first = expiries.max().into_iter().chain(quote.map(|quote| quote.valid_until)).min();
    let help = "When the collateral for this CPU expires";
    add("tunic_collateral_expiry_timestamp_seconds", help, first);

    let policy = verifier.policy().policy();
    add("tunic_policy_version", "The policy in force", Some(policy.version));
    let help = "When the policy in force expires";
    add("tunic_policy_expiry_timestamp_seconds", help, Some(policy.expires));
    let is_accepted = policy.accepts(program, measurement, now).is_ok();
    let help = "Whether the policy accepts the node's build";
    add("tunic_measurement_accepted", help, Some(is_accepted.into()));
    let until = policy.listed_until(program, measurement).filter(|&until| until != u64::MAX);
    let help = "When the policy stops accepting the node's build";
    add("tunic_measurement_expiry_timestamp_seconds", help, until);
    text
}
