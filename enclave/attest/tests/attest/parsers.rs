//! Seeded property tests: mangled input never panics, and never changes what is believed.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tunic_attest::*;

use crate::world::*;

static WORLD: LazyLock<World> = LazyLock::new(World::new);
static EVIDENCE: LazyLock<Evidence> = LazyLock::new(|| WORLD.evidence());
static VERIFIER: LazyLock<Verifier> = LazyLock::new(|| WORLD.verifier());
static HONEST: LazyLock<Attested> = LazyLock::new(|| WORLD.verdict().unwrap());

type Edits = Vec<(Index, u8, u8)>;

fn edits() -> impl Strategy<Value = Edits> {
    prop::collection::vec((any::<Index>(), 0..8_u8, 1..=255_u8), 1..3)
}

fn mangle(bytes: &[u8], edits: Edits) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for (index, kind, byte) in edits {
        let at = index.index(bytes.len());
        match kind {
            0 => bytes.truncate(at + 1),
            1 => bytes.insert(at, byte),
            2 => bytes[at] ^= byte,
            _ => bytes[at] ^= 1 << (byte % 4),
        }
    }
    bytes
}

fn honest_or_loggable(verdict: Result<Attested, Refusal>) -> bool {
    match verdict {
        Ok(attested) => attested == *HONEST,
        Err(refusal) => refusal.detail.bytes().all(|byte| (b' '..=b'~').contains(&byte)),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(300)
    })]

    #[test]
    fn evidence(edits in edits()) {
        let parsed = Evidence::parse(&mangle(EVIDENCE.as_bytes(), edits));
        let verdict = parsed.and_then(|it| VERIFIER.verify(&it, &WORLD.expect, NOW));
        prop_assert!(honest_or_loggable(verdict));
    }

    #[test]
    fn item(edits in edits()) {
        let document = mangle(EVIDENCE.to_item().as_bytes(), edits);
        if let Ok(Some(found)) = Evidence::from_document(&document) {
            prop_assert_eq!(Evidence::from_document(found.to_item().as_bytes()), Ok(Some(found)));
        }
    }

    #[test]
    fn policy(edits in edits()) {
        let honest = VERIFIER.policy();
        if let Ok(found) = SignedPolicy::verify(&mangle(honest.as_bytes(), edits), &honest.root()) {
            prop_assert_eq!(found.policy(), honest.policy());
        }
    }

    #[test]
    fn collateral(edits in edits()) {
        static JSON: LazyLock<Vec<u8>> = LazyLock::new(|| {
            serde_json::to_vec(&WORLD.vendor.collateral(NOW).entries()[0].documents).unwrap()
        });
        let verdict = Collateral::parse(&mangle(&JSON, edits)).and_then(|bundle| {
            Verifier::new(VERIFIER.policy().clone(), bundle).verify(&EVIDENCE, &WORLD.expect, NOW)
        });
        prop_assert!(honest_or_loggable(verdict));
    }

    #[test]
    fn sealed_blob(secret: Vec<u8>, edits in edits()) {
        let platform = WORLD.platform();
        let blob = seal::seal(&platform, &secret).unwrap();
        prop_assert_eq!(&*seal::unseal(&platform, &blob).unwrap().plaintext, &secret);
        let mangled = mangle(&blob, edits);
        prop_assert_eq!(seal::unseal(&platform, &mangled).is_ok(), mangled == blob);
    }
}
