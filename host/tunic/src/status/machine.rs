//! A node's machine under the TCB evaluation that verifiers use, and under Intel's newest.

use std::path::Path;

use tunic_attest::policy::PolicyFile;
use tunic_attest::{Builds, Collateral, Evidence, Policy};
use tunic_protocol::layout;
use tunic_verifier::tcb::{Machine, Standing, early_beside};

use super::host::{Place, contents, open_regular};
use super::metrics::Metrics;
use crate::node::folder::COLLATERAL;

/// The machine in the node's newest evidence.
pub fn of(place: &Place) -> Option<Machine> {
    let evidence = Evidence::from_document(&contents(place.open(layout::EVIDENCE))).ok()??;
    Machine::of_quote(evidence.quote()).ok()
}

/// Whether the policy's lists keep a standby's machine from handing its identity on.
pub fn is_shut_out(place: &Place) -> bool {
    let offer = Evidence::from_document(&contents(place.open(layout::OFFER_OUT))).ok().flatten();
    let offered = offer.and_then(|offer| Machine::of_quote(offer.quote()).ok());
    let machines = policy_in(&place.policy()).and_then(|policy| policy.machines);
    offered.or_else(|| of(place)).zip(machines).is_some_and(|(Machine { id, .. }, machines)| {
        machines.deny.contains(&id) || machines.allow.is_some_and(|it| !it.contains(&id))
    })
}

pub fn policy_in(file: &Path) -> Option<Policy> {
    PolicyFile::parse(&contents(open_regular(file))).ok()?.dangerously_unverified_policy().ok()
}

/// The machine by the collateral in `bundle`, and by the early evaluation beside it.
pub fn standings(machine: &Machine, bundle: &Path) -> [Option<Standing>; 2] {
    [bundle.into(), early_beside(bundle)]
        .map(|file| machine.standing(&Collateral::parse(&contents(open_regular(&file))).ok()?))
}

pub fn observe(place: &Place, metrics: &mut Metrics) {
    let Some((machine, policy)) = of(place).zip(policy_in(&place.policy())) else { return };
    let [current, early] = standings(&machine, &place.folder.join(COLLATERAL));
    let mut builds = Builds { out_of_date_until: None, min_tcb_evaluation: 0, ..(&policy).into() };
    (builds.machines.allow, builds.machines.deny) = Default::default();
    for (evaluation, standing) in [("current", current), ("early", early)] {
        let Some(Standing { tcb, cause }) = standing else { continue };
        let [cause, why, _] =
            cause.map_or(["none", "an advisory that no update ends", ""], |it| it.words());
        let status = tcb.status.to_string();
        let labels =
            [("evaluation", evaluation), ("status", &status), ("cause", cause), ("why", why)];
        let help = "Whether the policy accepts the TCB by this evaluation, without its grace time";
        let is_accepted = builds.accepts_machine(machine.id, &tcb, 0).is_ok();
        metrics.gauge("tunic_node_tcb_accepted", help, &labels, is_accepted);
    }
}
