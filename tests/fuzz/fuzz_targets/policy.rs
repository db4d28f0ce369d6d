//! A policy file, its body and a signer's key file. Only the signed body may verify.
#![no_main]

use tunic_attest::policy::PolicyFile;
use tunic_attest::SignedPolicy;
use tunic_fuzz::{NETWORK, seed};
use tunic_signing::PolicyKey;

libfuzzer_sys::fuzz_target!(init: seed(NETWORK.verifier.policy().as_bytes()), |bytes: &[u8]| {
    let honest = NETWORK.verifier.policy();
    if let Ok(found) = SignedPolicy::verify(bytes, &honest.root()) {
        assert_eq!(found.policy(), honest.policy());
    }
    let _ = PolicyFile::parse(bytes).and_then(|file| file.dangerously_unverified_policy());
    let _ = PolicyKey::from_file_bytes(bytes);
});
