//! Which machines count.

use tunic_attest::policy::Machines;
use tunic_attest::quote::Tcb;
use tunic_attest::*;
use tunic_simulation::Vendor;

use crate::world::*;

const LVI: &str = "INTEL-SA-00334";

#[test]
fn a_banned_machine_and_one_that_is_not_allowed() {
    let mut world = World::new();
    let (own, other) = (world.verdict().unwrap().quote.processor.id, CpuId([9; 20]));
    let mut under = |allow: Option<&[CpuId]>, deny: &[CpuId]| {
        let (allow, deny) =
            (allow.map(|it| it.iter().copied().collect()), deny.iter().copied().collect());
        world.policy.machines = Some(Machines { allow, deny, ..Machines::default() });
        world.verdict()
    };
    assert!(under(None, &[other]).is_ok() && under(Some(&[other, own]), &[]).is_ok());
    assert_refused(under(None, &[own]), Check::Machine, "is banned");
    assert_refused(under(Some(&[own]), &[own]), Check::Machine, "is banned");
    assert_refused(under(Some(&[other]), &[]), Check::Machine, "not among those allowed");
}

#[test]
fn an_advisory_counts_unless_it_is_mitigated_or_listed() {
    let mut world = World::new();
    world.vendor.advisories = vec![Machines::MITIGATED.into()];
    assert_eq!(world.verdict().unwrap().quote.tcb.status, TcbStatus::SWHardeningNeeded);
    world.vendor.advisories.push(LVI.into());
    assert_refused(world.verdict(), Check::TcbStatus, LVI);
    world.policy.machines =
        Some(Machines { advisories: [LVI.into()].into(), ..Machines::default() });
    assert!(world.verdict().is_ok());
}

#[test]
fn grace_forgives_only_the_advisories_that_an_update_ends() {
    let mut world = World::new();
    world.vendor.require_tcb_level(Vendor::CURRENT_LEVEL + 1);
    world.policy.tcb_statuses.push(TcbStatus::OutOfDate);
    assert_refused(world.verdict(), Check::TcbStatus, "SIMULATED-SA-00001");
    world.policy.out_of_date_until = Some(NOW);
    assert!(world.verdict().is_ok());
    world.vendor.advisories.push(LVI.into());
    assert_refused(world.verdict(), Check::TcbStatus, LVI);
}

#[test]
fn grace_does_not_forgive_a_configuration() {
    let mut builds = Builds::from(&World::new().policy);
    builds.out_of_date_until = Some(NOW);
    let (id, status) = (CpuId([9; 20]), TcbStatus::OutOfDateConfigurationNeeded);
    let tcb = Tcb { status, advisories: vec![], lasting_advisories: vec![], evaluation: 1 };
    assert_refused(builds.accepts_machine(id, &tcb, NOW), Check::TcbStatus, "ConfigurationNeeded");
    builds.tcb_statuses.push(TcbStatus::ConfigurationNeeded);
    assert!(builds.accepts_machine(id, &tcb, NOW).is_ok());
}
