//! Whether verifiers accept this machine, now and after Intel's next TCB recovery.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use tunic_attest::{Builds, Check, Collateral, Policy};
use tunic_common::now;
use tunic_signing::Drafting;
use tunic_verifier::collateral::{INTEL_URL, Request, fetch};
use tunic_verifier::tcb::{Cause, Machine, Standing};

use super::finding::Finding;
use crate::pccs::cache;
use crate::pccs::settings::Settings;
use crate::status::host::Place;
use crate::status::machine;

const POLICY: &str = "/etc/tunic/policy.json";
const COLLATERAL: &str = "/var/lib/tunic-collateral/collateral.json";
const SMT: &str = "/sys/devices/system/cpu/smt/control";

pub fn check(running: &[&Place]) -> Finding {
    // Only a quote shows whether the certificate is older than the CPU.
    let quoted = running.iter().find_map(|place| machine::of(place));
    let Some(mut machine) = quoted.or_else(|| Machine::of_certificate(&cache::newest()?.pem).ok())
    else {
        return Finding::skipped("needs root, and a running node or aesmd's cached certificate");
    };
    // Linux says so only if the BIOS has it off, which is what Intel goes by.
    machine.has_smt =
        machine.has_smt.or(fs::read_to_string(SMT).ok().map(|it| it.trim() != "notsupported"));
    let policy = machine::policy_in(Path::new(POLICY)).unwrap_or(Policy::new(1, 0, 0));
    let [current, early] = machine::standings(&machine, Path::new(COLLATERAL));
    let early = if current.is_some() { early } else { ask(&machine, &policy, true).ok() };
    let mut finding = match current.map_or_else(|| ask(&machine, &policy, false), Ok) {
        Ok(current) => judge(&machine, &policy, &current, early.as_ref()),
        Err(error) => Finding::warning(
            format!("no collateral for FMSPC {}: {error:#}", machine.fmspc),
            "Run the playbook tunic.fleet.deploy, or `systemctl start tunic-collateral`.",
        ),
    };
    finding.detail += if policy.is_simulated() { " (SIMULATED)" } else { "" };
    finding
}

/// For a host that has no collateral yet: from where Intel's own tools here would get it.
fn ask(machine: &Machine, policy: &Policy, is_early: bool) -> Result<Standing> {
    let settings = Settings::read();
    let url = settings.get("collateral_service").or(settings.get("pccs_url")).unwrap_or(INTEL_URL);
    let mut request = Request::new(url, policy.attestation_root.clone());
    (request.required, request.wanted.is_early) = (vec![machine.fmspc], is_early);
    request.wanted.least = policy.min_tcb_evaluation;
    let (collateral, _) = fetch(&request, &Collateral::default(), now())?;
    machine.standing(&collateral).context("its TCB info is not understood")
}

fn judge(
    machine: &Machine,
    policy: &Policy,
    current: &Standing,
    early: Option<&Standing>,
) -> Finding {
    let builds = Builds { min_tcb_evaluation: 0, ..policy.into() };
    let fault = |Standing { tcb, cause }: &Standing, at| {
        let refusal = builds.accepts_machine(machine.id, tcb, at).err()?;
        let what = refusal.detail.split(';').next().unwrap_or_default().to_string();
        let cause = cause.filter(|_| refusal.check == Check::TcbStatus).map(Cause::words);
        let fix = "No update helps. Use another machine, or have the signers change [machines].";
        Some(cause.map_or((what.clone(), fix), |[_, why, fix]| (format!("{what}: {why}"), fix)))
    };
    if let Some((detail, fix)) = fault(current, now()) {
        Finding::failed(detail, fix)
    } else if let Some((detail, fix)) = fault(current, u64::MAX) {
        Finding::warning(format!("once the policy's grace time ends, {detail}"), fix)
    } else if let Some((detail, fix)) = early.and_then(|early| fault(early, u64::MAX)) {
        Finding::warning(format!("by Intel's newest TCB evaluation, {detail}"), fix)
    } else {
        let (id, tcb) = (machine.id, &current.tcb);
        Finding::ok(format!(
            "the machine {id} is {} by TCB evaluation {}",
            tcb.status, tcb.evaluation
        ))
    }
}

#[cfg(test)]
mod tests {
    use tunic_sample::{SAMPLE_COLLATERAL, SAMPLE_QUOTE};

    use super::super::State;
    use super::*;

    #[test]
    fn a_real_machine_with_hyper_threading_is_told_so() {
        let mut machine = Machine::of_quote(SAMPLE_QUOTE).unwrap();
        machine.has_smt = Some(true);
        let standing = machine.standing(&Collateral::parse(SAMPLE_COLLATERAL).unwrap()).unwrap();
        let found = judge(&machine, &Policy::new(1, 0, 0), &standing, None);
        assert_eq!(found.state, State::Failed);
        assert!(
            found.detail.ends_with("which is not accepted: hyper-threading is on"),
            "{found:?}"
        );
    }
}
