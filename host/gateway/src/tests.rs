//! Verdicts and plans, on real evidence from simulated CPUs.

use std::net::IpAddr;

use tunic_attest::platform::{Simulated, birth};
use tunic_attest::policy::{ClockTerms, TrustedPath};
use tunic_attest::*;
use tunic_signing::{Drafting, PolicyKey};
use tunic_simulation::Vendor;

use crate::config::Node;
use crate::interface::AllowedIps;
use crate::judge::{Judge, Judged, Verdict};
use crate::plan::{self, Action, Plan};
use crate::state::Owned;

const NOW: u64 = 1_800_000_000;
const DAY: u64 = 86_400;
const BUILD: Measurement = Measurement([7; 32]);
const GATEWAY: TunnelKey = TunnelKey([1; 32]);
const KEY: TunnelKey = TunnelKey([2; 32]);
const OTHER_KEY: TunnelKey = TunnelKey([3; 32]);

/// A gateway, and the enclave that asks it for a peer.
struct World {
    vendor: Vendor,
    signer: PolicyKey,
    policy: Policy,
    now: u64,
    cpu: SimulatedCpu,
    claims: Claims,
    owned: Owned,
    present: AllowedIps,
}

impl World {
    fn new() -> Self {
        let (vendor, signer) = (Vendor::generate(NOW), PolicyKey::generate());
        let mut policy = Policy::new(1, NOW, NOW + 90 * DAY);
        policy.accept("tor", BUILD);
        policy.set_simulated_root(vendor.root_der());
        let cpu = vendor.new_cpu(0, Vendor::CURRENT_LEVEL);
        let origin = birth(&Simulated::new(cpu.clone(), BUILD), Vendor::fmspc(0), 1).unwrap();
        let root = signer.sign_alone(&policy).unwrap().root();
        let addresses = [address(1)].into();
        let tunnel_offer = Tunnel { key: KEY, gateway: GATEWAY, origin: origin.clone(), addresses };
        let claims = tunic_simulation::claims(
            Role::Relay,
            root,
            1,
            origin,
            Statement::TunnelOffer { tunnel_offer },
        );
        let (owned, present) = Default::default();
        Self { vendor, signer, policy, now: NOW, cpu, claims, owned, present }
    }

    fn tunnel(&mut self) -> &mut Tunnel {
        let Statement::TunnelOffer { tunnel_offer } = &mut self.claims.statement else {
            unreachable!()
        };
        tunnel_offer
    }

    fn evidence(&self) -> Evidence {
        Evidence::issue(&Simulated::new(self.cpu.clone(), BUILD), &self.claims).unwrap()
    }

    fn judge(&self, n: u8, evidence: Evidence) -> Judged {
        let signed = self.signer.sign_alone(&self.policy).unwrap();
        let verifier = Ok(Verifier::new(signed, self.vendor.collateral(NOW)));
        let judge =
            Judge { policy: Some(self.policy.clone()), verifier, gateway: GATEWAY, now: self.now };
        let addresses = [crate::Address(address(n))].into();
        let node = Node { evidence: "".into(), addresses, program: "tor".into() };
        judge.node_with(&format!("node{n}"), &node, Ok(evidence), &self.owned)
    }

    /// Plans for nodes that all show the enclave's evidence.
    fn plan(&self, nodes: &[u8]) -> Plan {
        let judged = nodes.iter().map(|&n| self.judge(n, self.evidence()));
        plan::make(judged.collect(), &self.owned, &self.present)
    }

    fn with_peer() -> Self {
        let mut world = Self::new();
        let peers = world.plan(&[1]).peers();
        world.owned = peers.into_iter().map(|(key, why)| (key, Some(why))).collect();
        world.present = peer(KEY, "198.51.100.1/32");
        assert!(world.plan(&[1]).changes.is_empty());
        world
    }
}

/// The address that the list gives node `n`.
fn address(n: u8) -> IpAddr {
    [198, 51, 100, n].into()
}

fn demand_clock(world: &mut World) {
    let clock = Some(ClockTerms { allow_rtc: true, ..ClockTerms::default() });
    let (firmware, tpm_keys) = (vec![Hex([4; 32])], vec![Hex([5; 32])]);
    world.policy.trusted_path = Some(TrustedPath { firmware, tpm_keys, owners: vec![], clock });
}

fn peer(key: TunnelKey, allowed: &str) -> AllowedIps {
    [(key, [allowed.into()].into())].into()
}

fn changes(plan: &Plan) -> Vec<(Action, TunnelKey)> {
    plan.changes.iter().map(|change| (change.action, change.key)).collect()
}

fn verdicts(plan: &Plan) -> Vec<Verdict> {
    plan.nodes.iter().map(|node| node.verdict).collect()
}

type Harm = fn(&mut World);

#[test]
fn each_failed_check_removes_the_peer_and_adds_none() {
    let harms: [(Check, Harm); 15] = [
        (Check::Measurement, |w| w.policy.programs.clear()),
        (Check::PolicyRoot, |w| w.claims.policy_root = PolicyRoot([9; 32])),
        (Check::Program, |w| w.claims.program = "other".into()),
        (Check::Debug, |w| w.cpu.debug = true),
        (Check::TcbStatus, |w| w.vendor.require_tcb_level(Vendor::CURRENT_LEVEL + 1)),
        (Check::Revoked, |w| w.vendor.revoke(&w.cpu)),
        (Check::Quote, |w| w.cpu = Vendor::generate(NOW).new_cpu(0, Vendor::CURRENT_LEVEL)),
        (Check::Keys, |w| w.tunnel().gateway = OTHER_KEY),
        (Check::Keys, |w| w.claims.statement = Statement::Node(NodeEvidence::default())),
        (Check::Keys, |w| w.tunnel().addresses = [address(2)].into()),
        (Check::Keys, |w| w.tunnel().addresses = [address(1), address(2)].into()),
        (Check::Keys, |w| w.tunnel().addresses.clear()),
        (Check::Clock, demand_clock),
        (Check::Origin, |w| w.policy.min_birth.policy_version = 2),
        (Check::Origin, |w| {
            (w.tunnel().origin, w.policy.allow_imported) = (Origin::Imported, true)
        }),
    ];
    for (check, harm) in harms {
        for (mut world, expected) in
            [(World::new(), vec![]), (World::with_peer(), vec![(Action::Remove, KEY)])]
        {
            harm(&mut world);
            let plan = world.plan(&[1]);
            assert_eq!(
                (plan.nodes[0].verdict, plan.nodes[0].check),
                (Verdict::Refused, Some(check))
            );
            assert_eq!(changes(&plan), expected, "{check}");
        }
    }
}

#[test]
fn another_key_under_a_genuine_quote_is_refused() {
    let world = World::new();
    let mut bytes = world.evidence().as_bytes().to_vec();
    let at = bytes.windows(44).position(|it| it == KEY.to_string().as_bytes()).unwrap();
    bytes[at..at + 44].copy_from_slice(OTHER_KEY.to_string().as_bytes());
    let judged = world.judge(1, Evidence::parse(&bytes).unwrap());
    assert_eq!((judged.check, judged.key), (Some(Check::ReportData), None));
}

#[test]
fn a_tunnel_key_is_judged_by_the_quoted_model_and_not_the_one_that_the_host_has_named() {
    let mut world = World::new();
    let minimums =
        [(0, 5), (1, 2)].map(|(model, svn)| (Vendor::fmspc(model), Vendor::cpu_svn(svn)));
    world.policy.min_birth.cpu_svn = minimums.into();
    let cpu_svn = [(Vendor::fmspc(1), Vendor::cpu_svn(3))].into();
    world.tunnel().origin = Origin::Born { policy_version: 1, cpu_svn };
    world.claims.model = Some(Vendor::fmspc(1));
    assert_eq!(world.plan(&[1]).nodes[0].check, Some(Check::Origin));
}

#[test]
fn an_imported_identity_does_not_count_against_the_tunnel_key() {
    let mut world = World::new();
    world.claims.origin = Origin::Imported;
    assert_eq!(changes(&world.plan(&[1])), [(Action::Add, KEY)]);
}

#[test]
fn what_cannot_be_checked_keeps_the_peer_and_adds_none() {
    let harms: [(Check, Harm); 3] = [
        (Check::Collateral, |w| w.now += 60 * DAY),
        (Check::PolicyExpired, |w| (w.policy.expires, w.now) = (NOW + 1, NOW + 2)),
        (Check::TcbEvaluation, |w| w.policy.min_tcb_evaluation = u32::MAX),
    ];
    for (check, harm) in harms {
        for (mut world, key) in [(World::new(), None), (World::with_peer(), Some(KEY))] {
            harm(&mut world);
            world.tunnel().key = OTHER_KEY;
            let plan = world.plan(&[1]);
            let Judged { verdict, check: failed, key: kept, .. } = plan.nodes[0];
            assert_eq!((verdict, failed, kept), (Verdict::Unchecked, Some(check), key));
            assert_eq!(changes(&plan), []);
        }
    }
}

#[test]
fn stale_collateral_does_not_keep_a_withdrawn_build() {
    let mut world = World::with_peer();
    world.now += 60 * DAY;
    world.policy.programs.clear();
    assert_eq!(changes(&world.plan(&[1])), [(Action::Remove, KEY)]);
}

#[test]
fn stale_collateral_does_not_keep_a_key_that_was_born_too_early() {
    let mut world = World::with_peer();
    world.now += 60 * DAY;
    world.policy.min_birth.policy_version = 2;
    let plan = world.plan(&[1]);
    assert_eq!(plan.nodes[0].check, Some(Check::Origin));
    assert_eq!(changes(&plan), [(Action::Remove, KEY)]);
}

#[test]
fn a_copied_offer_takes_nothing_from_its_node() {
    let mut rotated = World::with_peer();
    rotated.tunnel().key = OTHER_KEY;
    // The copy may come before the node's own offer does.
    assert_eq!(verdicts(&rotated.plan(&[0])), [Verdict::Refused]);
    for (world, expected) in [
        (World::with_peer(), vec![]),
        (World::new(), vec![(Action::Add, KEY)]),
        (rotated, vec![(Action::Remove, KEY), (Action::Add, OTHER_KEY)]),
    ] {
        let plan = world.plan(&[0, 1]);
        assert_eq!(verdicts(&plan), [Verdict::Refused, Verdict::Admitted]);
        assert_eq!(changes(&plan), expected);
    }
}

#[test]
fn a_key_that_is_offered_for_two_nodes_stays_with_the_one_that_has_it() {
    for (mut world, verdict) in
        [(World::with_peer(), Verdict::Admitted), (World::new(), Verdict::Refused)]
    {
        let node = world.judge(1, world.evidence());
        world.tunnel().addresses = [address(2)].into();
        let standby = world.judge(2, world.evidence());
        let plan = plan::make(vec![node, standby], &world.owned, &world.present);
        assert_eq!((verdicts(&plan), changes(&plan)), (vec![verdict, Verdict::Refused], vec![]));
    }
}

#[test]
fn an_enclave_on_the_demanded_clock_is_admitted() {
    let mut world = World::new();
    demand_clock(&mut world);
    world.claims.clock = Some(policy::ClockSource::Rtc);
    assert_eq!(changes(&world.plan(&[1])), [(Action::Add, KEY)]);
}

#[test]
fn a_peer_of_someone_elses_loses_neither_key_nor_address() {
    for (key, allowed, verdict, count) in [
        (KEY, "203.0.113.1/32", Verdict::Refused, 0),
        (OTHER_KEY, "198.51.100.1/32", Verdict::Refused, 0),
        (OTHER_KEY, "0.0.0.0/0", Verdict::Admitted, 1),
        (KEY, "198.51.100.1/32", Verdict::Admitted, 0),
    ] {
        let plan = World { present: peer(key, allowed), ..World::new() }.plan(&[1]);
        assert_eq!((plan.nodes[0].verdict, plan.changes.len()), (verdict, count), "{allowed}");
    }
}

#[test]
fn an_interrupted_removal_is_finished() {
    let world = World { owned: [(KEY, None)].into(), ..World::with_peer() };
    assert_eq!(changes(&world.plan(&[])), [(Action::Remove, KEY)]);
}

#[test]
fn only_a_peer_of_ours_that_has_fallen_silent_is_reset() {
    let world = World::with_peer();
    for (key, received, handshake_at, is_reset) in [
        (KEY, 148, NOW - 181, true),
        (KEY, 148, 0, true),
        (KEY, 148, NOW - 180, false),
        (KEY, 148, NOW + 3600, false),
        (KEY, 0, 0, false),
        (OTHER_KEY, 148, NOW - 181, false),
    ] {
        let traffic = crate::interface::Traffic { handshake_at, received, sent: 0 };
        let mut plan = world.plan(&[1]);
        plan.reset_silent(&[(key, traffic)].into(), NOW);
        assert_eq!(changes(&plan), Vec::from_iter(is_reset.then_some((Action::Reset, KEY))));
    }
}
