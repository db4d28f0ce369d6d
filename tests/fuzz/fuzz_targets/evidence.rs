//! Evidence, its claims and its quote. Only the claims that were quoted may be authentic.
#![no_main]

use tunic_attest::{DangerouslyUnbound, Evidence, Expect, Purpose, Role};
use tunic_fuzz::fixtures::NOW;
use tunic_fuzz::{NETWORK, RELAY, seed};

libfuzzer_sys::fuzz_target!(init: seed(RELAY.evidence.as_bytes()), |bytes: &[u8]| {
    let (binding, purpose) = (DangerouslyUnbound, Purpose::Admission);
    let expect = Expect { program: "tor", roles: &[Role::Relay], binding, purpose };
    match Evidence::parse(bytes).and_then(|it| NETWORK.verifier.verify(&it, &expect, NOW)) {
        Ok(found) => assert_eq!(&found.claims, RELAY.evidence.dangerously_unverified_claims()),
        Err(refusal) => assert!(!refusal.detail.contains(char::is_control)),
    }
});
