//! A policy draft. Whatever is read must be written back with the same meaning.
#![no_main]

use tunic_fuzz::fixtures::NOW;
use tunic_fuzz::{NETWORK, seed};
use tunic_verifier::policy::draft::{parse, render};

libfuzzer_sys::fuzz_target!(init: seed(render(NETWORK.verifier.policy().policy())), |toml: &[u8]| {
    if let Ok(policy) = parse(toml, NOW) {
        assert_eq!(parse(render(&policy).as_bytes(), policy.issued).unwrap(), policy);
    }
});
