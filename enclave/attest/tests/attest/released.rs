//! What release 0.1.0 wrote. The files in `tests/0.1.0` come from its code, at the time `NOW`.
//! Their keys are SIMULATED, and protect nothing.

use std::fs;
use std::path::Path;

use tunic_attest::platform::Simulated;
use tunic_attest::*;
use tunic_simulation::Vendor;

use crate::world::*;

fn read(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/0.1.0").join(name)).unwrap()
}

fn evidence(name: &str) -> Evidence {
    Evidence::from_document(&read(&format!("{name}.evidence"))).unwrap().unwrap()
}

fn policy() -> SignedPolicy {
    let root = evidence("relay").dangerously_unverified_claims().policy_root;
    SignedPolicy::verify(&read("policy.json"), &root).unwrap()
}

fn verify<B: Binding>(
    evidence: &Evidence,
    collateral: Collateral,
    binding: B,
) -> Result<Attested<B::Bound>, Refusal> {
    let role = evidence.dangerously_unverified_claims().role;
    let (program, roles) = (role.program(), &[role]);
    let expect = Expect { program, roles, binding, purpose: Purpose::Admission };
    Verifier::new(policy(), collateral).verify(evidence, &expect, NOW)
}

/// Its verifier judges the claims' bytes, so it accepts ours wherever it accepted its own.
#[test]
fn each_statement_verifies_and_is_written_as_it_was() {
    fn check<B: Binding>(name: &str, binding: B) {
        let (old, collateral) = (evidence(name), Collateral::parse(&read("collateral.json")));
        let claims = verify(&old, collateral.unwrap(), binding).unwrap().claims;
        assert_eq!(assemble(&serde_json::to_vec(&claims).unwrap(), old.quote()), old.as_bytes());
    }
    check("relay", ExpectKeys::Descriptor(KEYS));
    check("onion", DangerouslyUnbound);
    check("web", ExpectKeys::Tls(Hex([5; 32])));
    check("offer", ExpectOffer);
    check("voucher", ExpectVoucher(Hex([9; 32])));
    check("tunnel-offer", DangerouslyUnbound);
}

#[test]
fn a_policy_with_no_newer_term_is_signed_as_it_was() {
    let old = policy::PolicyFile::parse(&read("policy.json")).unwrap();
    assert_eq!(tunic_signing::unsigned(old.key_sets.clone(), policy().policy()).body, old.body);
}

#[test]
fn its_vendor_still_certifies_updates_and_revokes_its_cpu() {
    let mut vendor: Vendor = serde_json::from_slice(&read("vendor.json")).unwrap();
    let old: SimulatedCpu = serde_json::from_slice(&read("cpu.json")).unwrap();
    let claims = evidence("relay").dangerously_unverified_claims().clone();
    let verdict = |vendor: &Vendor, cpu: &SimulatedCpu| {
        let evidence = Evidence::issue(&Simulated::new(cpu.clone(), BUILD), &claims).unwrap();
        verify(&evidence, vendor.collateral(NOW), ExpectKeys::Descriptor(KEYS))
            .map(|it| it.quote.processor.id)
    };
    let mut updated = old.clone();
    vendor.set_tcb_level(&mut updated, Vendor::CURRENT_LEVEL + 1);
    assert!(vendor.made(&old));
    assert_eq!(verdict(&vendor, &old).unwrap(), verdict(&vendor, &updated).unwrap());
    vendor.revoke(&old);
    assert_refused(verdict(&vendor, &old), Check::Revoked, "revoked");
    assert!(verdict(&vendor, &updated).is_ok());
}
