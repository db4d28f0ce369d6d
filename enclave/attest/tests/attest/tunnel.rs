//! A policy that demands a tunnel.

use tunic_attest::policy::TunnelTerms;
use tunic_attest::*;

use crate::world::*;

const GATEWAY: TunnelKey = TunnelKey([1; 32]);

fn tunnel(gateway: TunnelKey) -> Tunnel {
    Tunnel { key: TunnelKey([9; 32]), gateway, origin: Origin::Imported, addresses: [].into() }
}

fn demanding(role: Role, gateways: &[TunnelKey]) -> World {
    let mut world = World::new();
    let gateways = gateways.iter().copied().collect();
    world.policy.tunnel = Some(TunnelTerms { roles: vec![role], gateways });
    world
}

fn report(world: &World) -> Result<Attested<()>, Refusal> {
    let Expect { program, roles, purpose, .. } = world.expect;
    let expect = Expect { program, roles, binding: DangerouslyUnbound, purpose };
    world.verifier().verify(&world.evidence(), &expect, NOW)
}

#[test]
fn a_peer_in_a_listed_role_needs_a_tunnel_to_a_listed_gateway() {
    assert!(demanding(Role::Authority, &[]).verdict().is_ok());
    for purpose in [Purpose::Admission, Purpose::Link] {
        let mut world = demanding(Role::Relay, &[GATEWAY]);
        world.expect.purpose = purpose;
        assert_refused(world.verdict(), Check::Tunnel, "tunnel.toml");
        world.node().tunnel = Some(tunnel(GATEWAY));
        assert!(world.verdict().is_ok());
        world.node().tunnel = Some(tunnel(TunnelKey([2; 32])));
        assert_refused(world.verdict(), Check::Tunnel, "does not list the gateway");
        assert_refused(report(&world), Check::Tunnel, "does not list the gateway");
        world.policy.tunnel.as_mut().unwrap().gateways.clear();
        assert!(world.verdict().is_ok());
    }
}

#[test]
fn a_file_of_evidence_may_lack_the_tunnel_only_if_its_node_holds_the_policy() {
    let mut world = demanding(Role::Relay, &[]);
    assert!(report(&world).is_ok());
    world.claims.policy_version -= 1;
    assert_refused(report(&world), Check::Tunnel, "the node has none");
}

#[test]
fn a_node_without_a_tunnel_can_still_offer_one_and_hand_over() {
    let mut world = demanding(Role::Relay, &[]);
    world.claims.policy_version -= 1;
    let receive_key = X25519Key([5; 32]);
    for statement in [
        Statement::TunnelOffer { tunnel_offer: tunnel(GATEWAY) },
        Statement::Voucher { parcel_digest: Hex([1; 32]) },
        Statement::Offer(Offer {
            console_key: None,
            receiver: None,
            receive_key,
            local_proof: None,
        }),
    ] {
        world.claims.statement = statement;
        assert!(report(&world).is_ok());
    }
}

#[test]
fn a_demand_on_nobody_is_a_mistake() {
    let mut policy = demanding(Role::Relay, &[]).policy;
    policy.tunnel.as_mut().unwrap().roles.clear();
    assert_refused(tunic_signing::check_sense(&policy), Check::Policy, "tunnel.roles");
}
