//! Each way in which an enclave, or the verifier's own inputs, can fall short.

use tunic_attest::*;
use tunic_signing::Drafting;
use tunic_simulation::Vendor;

use crate::world::*;

/// Spoils an honest world, and expects a refusal by `check` that has `words` in it.
#[track_caller]
fn refuses(check: Check, words: &str, spoil: impl FnOnce(&mut World)) {
    let mut world = World::new();
    spoil(&mut world);
    assert_refused(world.verdict(), check, words);
}

#[test]
fn an_honest_relay_on_any_model_is_attested() {
    let mut world = World::new();
    let mut cpus = std::collections::BTreeSet::new();
    for model in 0..Vendor::MODELS {
        world.cpu = world.vendor.new_cpu(model, Vendor::CURRENT_LEVEL);
        let attested = world.verdict().unwrap();
        assert_eq!((&attested.claims, attested.quote.measurement), (&world.claims, BUILD));
        assert_eq!(attested.quote.tcb.status, TcbStatus::UpToDate);
        assert!(attested.simulated && !attested.imported);
        assert_eq!(
            world.evidence().dangerously_unverified_cpu(),
            Some(attested.quote.processor.id)
        );
        assert!(cpus.insert(attested.quote.processor.id));
    }
}

#[test]
fn a_cpu_keeps_its_identity_across_updates() {
    let mut world = World::new();
    let before = world.verdict().unwrap().quote.processor.id;
    world.vendor.set_tcb_level(&mut world.cpu, 200);
    assert_eq!(world.verdict().unwrap().quote.processor.id, before);
}

#[test]
fn debug_enclave() {
    refuses(Check::Debug, "debug enclave", |w| w.cpu.debug = true);
}

#[test]
fn other_attributes() {
    refuses(Check::Attributes, "0x15", |w| w.cpu.extra_flags = 0x10);
}

#[test]
fn cpu_of_another_vendor() {
    refuses(Check::Quote, "does not verify", |w| w.cpu = Vendor::generate(NOW).new_cpu(0, 5));
}

#[test]
fn simulated_cpu_and_collateral_under_intels_root() {
    refuses(Check::Collateral, "attestation root", |w| {
        w.policy.attestation_root = AttestationRoot::Intel;
    });
}

#[test]
fn revoked_cpu_and_no_other() {
    let mut world = World::new();
    world.vendor.revoke(&world.cpu);
    assert_refused(world.verdict(), Check::Revoked, "revoked");
    world.cpu = world.vendor.new_cpu(0, Vendor::CURRENT_LEVEL);
    assert!(world.verdict().is_ok());
}

#[test]
fn unlisted_build() {
    refuses(Check::Measurement, "does not list", |w| w.build.0[31] ^= 1);
}

#[test]
fn build_listed_for_another_program() {
    refuses(Check::Measurement, "does not list", |w| {
        w.policy.programs.clear();
        w.policy.accept("nginx", BUILD);
    });
}

#[test]
fn withdrawn_build_even_with_the_clock_set_back() {
    let mut world = World::new();
    world.policy.programs.get_mut("tor").unwrap()[0].until = Some(NOW + 5);
    world.now = NOW + 5;
    assert!(world.verdict().is_ok());
    world.now = NOW + 6;
    assert_refused(world.verdict(), Check::Measurement, "only until");
    (world.now, world.policy.issued) = (0, NOW + 6);
    assert_refused(world.verdict(), Check::Measurement, "only until");
}

#[test]
fn out_of_date_cpu_after_the_grace_time() {
    let mut world = World::new();
    world.vendor.require_tcb_level(Vendor::CURRENT_LEVEL + 1);
    assert_refused(world.verdict(), Check::TcbStatus, "OutOfDate");
    world.policy.out_of_date_until = Some(NOW);
    assert_eq!(world.verdict().unwrap().quote.tcb.advisories, ["SIMULATED-SA-00001"]);
    world.now += 1;
    assert_refused(world.verdict(), Check::TcbStatus, "OutOfDate");
}

#[test]
fn collateral_from_an_old_evaluation() {
    refuses(Check::TcbEvaluation, "demands 2", |w| w.policy.min_tcb_evaluation = 2);
}

#[test]
fn the_newest_collateral_in_a_bundle_decides() {
    let mut world = World::new();
    let old = world.vendor.collateral(NOW);
    world.vendor.require_tcb_level(9);
    let new = world.vendor.collateral(NOW);
    for order in [[&old, &new], [&new, &old]] {
        let documents = order.iter().flat_map(|c| c.entries()).map(|e| e.documents.clone());
        let bundle = Collateral::from_documents(documents.collect()).unwrap();
        let verdict =
            Verifier::new(world.signed(), bundle).verify(&world.evidence(), &world.expect, NOW);
        assert_refused(verdict, Check::TcbStatus, "OutOfDate");
    }
}

#[test]
fn missing_or_forged_collateral() {
    let world = World::new();
    let with = |bundle| Verifier::new(world.signed(), bundle).authenticate(&world.evidence(), NOW);
    assert_refused(with(Collateral::default()), Check::Collateral, "--fmspc 53494d000000");
    let forged = world.vendor.collateral(NOW).to_json().replace("OutOfDate", "UpToDate");
    assert_refused(
        with(Collateral::parse(forged.as_bytes()).unwrap()),
        Check::Collateral,
        "damaged",
    );
}

#[test]
fn expired_collateral_even_with_the_clock_set_back() {
    refuses(Check::Collateral, "expired", |w| w.now = NOW + 31 * DAY);
    refuses(Check::Collateral, "expired", |w| {
        (w.policy.issued, w.policy.expires) = (NOW + 31 * DAY, NOW + 40 * DAY);
    });
}

#[test]
fn a_cached_result_ends_with_its_collateral_and_its_root() {
    let mut world = World::new();
    world.expect.purpose = Purpose::Link;
    let verifier = world.verifier();
    let authentic = verifier.authenticate(&world.evidence(), NOW).unwrap();
    let until = authentic.valid_until;
    assert_eq!(until, NOW + Vendor::COLLATERAL_LIFETIME);
    assert!(verifier.appraise(&authentic, &world.expect, until).is_ok());
    assert_refused(
        verifier.appraise(&authentic, &world.expect, until + 1),
        Check::Collateral,
        "expired",
    );
    world.policy.attestation_root = AttestationRoot::Intel;
    let verdict = world.verifier().appraise(&authentic, &world.expect, NOW);
    assert_refused(verdict, Check::Quote, "another attestation root");
}

#[test]
fn policy_expiry_stops_admission_and_transfer_but_not_links() {
    let mut world = World::new();
    world.now = world.policy.expires + 1;
    for purpose in [Purpose::Admission, Purpose::Transfer] {
        world.expect.purpose = purpose;
        assert_refused(world.verdict(), Check::PolicyExpired, "expired at 2027-01-25");
    }
    world.expect.purpose = Purpose::Link;
    assert!(world.verdict().is_ok());
}

#[test]
fn other_root_program_or_role() {
    refuses(Check::PolicyRoot, "obeys root", |w| w.claims.policy_root.0[0] ^= 1);
    refuses(Check::Program, "nginx", |w| w.claims.program = "nginx".into());
    refuses(Check::Role, "bridge, not relay or authority", |w| w.claims.role = Role::Bridge);
}

#[test]
fn imported_identity_unless_allowed_or_in_transfer() {
    let mut world = World::new();
    world.claims.origin = Origin::Imported;
    for purpose in [Purpose::Admission, Purpose::Link] {
        world.expect.purpose = purpose;
        assert_refused(world.verdict(), Check::Origin, "was imported");
    }
    world.expect.purpose = Purpose::Transfer;
    assert!(world.verdict().unwrap().imported);
    (world.expect.purpose, world.policy.allow_imported) = (Purpose::Admission, true);
    assert!(world.verdict().unwrap().imported);
}

#[test]
fn birth_below_the_minimum() {
    refuses(Check::Origin, "policy version 3, below 4", |w| w.policy.min_birth.policy_version = 4);
    let with_minimum = |model, cpu_svn| {
        let mut world = World::new();
        world.policy.min_birth.cpu_svn.insert(Vendor::fmspc(model), cpu_svn);
        world.verdict()
    };
    assert!(!with_minimum(0, Vendor::cpu_svn(Vendor::CURRENT_LEVEL)).unwrap().imported);
    // Smaller as a whole number, but higher in one component.
    let mut minimum = Vendor::cpu_svn(1);
    minimum.0[15] = 1;
    assert_refused(with_minimum(0, minimum), Check::Origin, "CPUSVN");
    assert_refused(with_minimum(1, Vendor::cpu_svn(1)), Check::Origin, "no minimum is listed");
}

#[test]
fn keys_that_have_been_below_the_minimum() {
    refuses(Check::Origin, "has been under CPUSVN", |w| {
        w.policy.min_birth.cpu_svn.insert(Vendor::fmspc(0), Vendor::cpu_svn(5));
        w.claims.origin.was_on(Vendor::fmspc(0), Vendor::cpu_svn(4));
        w.claims.origin.was_on(Vendor::fmspc(0), Vendor::cpu_svn(6));
    });
}

#[test]
fn keys_born_under_old_microcode_on_a_model_that_the_host_has_made_up() {
    let mut world = World::new();
    let minimums =
        [(0, 5), (1, 2)].map(|(model, svn)| (Vendor::fmspc(model), Vendor::cpu_svn(svn)));
    world.policy.min_birth.cpu_svn = minimums.into();
    let cpu_svn = [(Vendor::fmspc(1), Vendor::cpu_svn(3))].into();
    world.claims.origin = Origin::Born { policy_version: 3, cpu_svn };
    // Keys that have come from such a model are fine.
    world.claims.model = Some(Vendor::fmspc(0));
    assert!(!world.verdict().unwrap().imported);
    world.claims.model = Some(Vendor::fmspc(1));
    assert_refused(world.verdict(), Check::Origin, "has been under CPUSVN 0303");
}

#[test]
fn evidence_for_other_relay_keys() {
    let spoil = |words, change: fn(&mut RelayKeys)| {
        refuses(Check::Keys, words, |w| change(w.node().relay.as_mut().unwrap()));
    };
    spoil("RSA identity", |keys| keys.rsa_identity.0[0] ^= 1);
    spoil("Ed25519 identity", |keys| keys.ed25519_identity.0[0] ^= 1);
    spoil("signing key", |keys| keys.signing_key.0[0] ^= 1);
    spoil("ntor key", |keys| keys.ntor_key.0[0] ^= 1);
    refuses(Check::Keys, "no relay keys", |w| w.node().relay = None);
}

#[test]
fn evidence_for_other_voting_keys() {
    let mut world = World::new();
    let keys = VotingKeys { identity: Hex([5; 20]), signing_key: Hex([6; 20]) };
    world.expect.binding = ExpectKeys::Vote(keys);
    assert_refused(world.verdict(), Check::Keys, "no voting keys");
    world.node().voting = Some(VotingKeys { identity: Hex([0; 20]), ..keys });
    assert_refused(world.verdict(), Check::Keys, "authority identity");
    world.node().voting = Some(VotingKeys { signing_key: Hex([0; 20]), ..keys });
    assert_refused(world.verdict(), Check::Keys, "vote-signing key");
    world.node().voting = Some(keys);
    assert!(world.verdict().is_ok());
}

#[test]
fn a_clients_proof_from_another_session() {
    let (mut world, key) = (World::new(), LinkKey::generate());
    let signature = key.sign(&[1; 32]);
    world.expect.binding = ExpectKeys::ClientLink { exporter: [1; 32], signature };
    assert_refused(world.verdict(), Check::Keys, "no link key");
    world.node().link_key = Some(key.public());
    assert!(world.verdict().is_ok());
    world.expect.binding = ExpectKeys::ClientLink { exporter: [2; 32], signature };
    assert_refused(world.verdict(), Check::Keys, "this TLS session");
}

#[test]
fn claims_changed_under_a_genuine_quote() {
    let mut world = World::new();
    let genuine = world.evidence();
    world.claims.policy_version += 1;
    let forged = assemble(&serde_json::to_vec(&world.claims).unwrap(), genuine.quote());
    let verdict = world.verifier().authenticate(&Evidence::parse(&forged).unwrap(), NOW);
    assert_refused(verdict, Check::ReportData, "not over these claims");
}

#[test]
fn altered_quotes() {
    let world = World::new();
    let (evidence, collateral) = (world.evidence(), world.vendor.collateral(NOW));
    let altered = |change: fn(&mut Vec<u8>)| {
        let mut quote = evidence.quote().to_vec();
        change(&mut quote);
        quote::verify(&quote, &collateral, &world.policy.attestation_root, NOW)
    };
    assert!(altered(|_| ()).is_ok());
    assert_refused(altered(|q| q[112] ^= 1), Check::Quote, "signature is invalid");
    assert_refused(altered(|q| q[4] = 0x81), Check::TeeType, "TDX");
    assert_refused(altered(|q| q[4] = 1), Check::TeeType, "0x1");
    assert_refused(altered(|q| q[0] = 2), Check::Format, "version 3");
    assert_refused(altered(|q| q.push(0)), Check::Format, "bytes follow");
    assert_refused(altered(|q| q.truncate(2000)), Check::Format, "cut short");
    assert_refused(altered(|q| q.resize(12_001, 0)), Check::Format, "limit");
    assert_refused(altered(|q| q[1048] ^= 1), Check::Format, "lengths disagree");
    assert_refused(altered(|q| q[1046] = 3), Check::Quote, "no PCK certificate chain");
}
