//! Evidence states one thing, and passes only where that thing is expected.

use serde_json::{Value, json};
use tunic_attest::*;

use crate::world::*;

const DIGEST: Hex<32> = Hex([9; 32]);

fn tunnel() -> Tunnel {
    let (key, gateway) = (TunnelKey([1; 32]), TunnelKey([2; 32]));
    Tunnel { key, gateway, origin: Origin::Imported, addresses: [].into() }
}

/// A relay's evidence, an offer, a voucher and a tunnel's offer.
fn statements(world: &World) -> [Statement; 4] {
    let receive_key = X25519Key([5; 32]);
    let local_proof = LocalProof::new(&world.platform(), Role::Relay, &receive_key, []).ok();
    let (console_key, receiver) = (Some(X25519Key([6; 32])), Some(KEYS.ed25519_identity));
    let node = NodeEvidence {
        passphrase: Some(Passphrase::SetLater),
        relay: Some(KEYS),
        key_label: Some(KeyLabel::new(None, BUILD, NOW)),
        voting: Some(VotingKeys { identity: Hex([1; 20]), signing_key: Hex([2; 20]) }),
        pir: true,
        onion_addresses: vec!["a.onion".into()],
        tls_key: Some(DIGEST),
        link_key: Some(KEYS.signing_key),
        tunnel: Some(tunnel()),
    };
    [
        Statement::Node(node),
        Statement::Offer(Offer { console_key, receiver, receive_key, local_proof }),
        Statement::Voucher { parcel_digest: DIGEST },
        Statement::TunnelOffer { tunnel_offer: tunnel() },
    ]
}

fn verdict<B: Binding>(world: &World, binding: B) -> Result<(), Check> {
    let Expect { program, roles, purpose, .. } = world.expect;
    let expect = Expect { program, roles, binding, purpose };
    world.verifier().verify(&world.evidence(), &expect, NOW).map(drop).map_err(|it| it.check)
}

fn parse(claims: &Value) -> Result<Evidence, Refusal> {
    Evidence::parse(&assemble(claims.to_string().as_bytes(), b""))
}

#[test]
fn each_binding_takes_its_own_statement_and_no_other() {
    let mut world = World::new();
    for (kind, statement) in statements(&world).into_iter().enumerate() {
        world.claims.statement = statement;
        assert_eq!(world.evidence().dangerously_unverified_claims(), &world.claims);
        let only = |own| if kind == own { Ok(()) } else { Err(Check::Keys) };
        assert_eq!(verdict(&world, ExpectKeys::Descriptor(KEYS)), only(0));
        assert_eq!(verdict(&world, ExpectOffer), only(1));
        assert_eq!(verdict(&world, ExpectVoucher(DIGEST)), only(2));
        assert_eq!(verdict(&world, ExpectVoucher(Hex([8; 32]))), Err(Check::Keys));
        assert_eq!(verdict(&world, DangerouslyUnbound), Ok(()));
    }
}

#[test]
fn no_member_of_one_statement_may_stand_beside_another() {
    let world = World::new();
    let all = statements(&world);
    for statement in &all {
        let claims = json!(Claims { statement: statement.clone(), ..world.claims.clone() });
        for other in all.iter().filter(|other| *other != statement) {
            for (member, value) in json!(other).as_object().unwrap() {
                let mut mixed = claims.clone();
                mixed[member] = value.clone();
                assert_refused(parse(&mixed), Check::Format, "not exactly one statement");
            }
        }
    }
}

#[test]
fn a_damaged_statement_does_not_pass_as_another() {
    let world = World::new();
    let [_, statement, ..] = statements(&world);
    let mut claims = json!(Claims { statement, ..world.claims });
    claims["receive_key"] = "05".into();
    assert_refused(parse(&claims), Check::Format, "hexadecimal");
    claims.as_object_mut().unwrap().remove("receive_key");
    assert_refused(parse(&claims), Check::Format, "not exactly one statement");
}
