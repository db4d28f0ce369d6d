//! The cells that a relay sends to `tunic verify --relay`.
#![no_main]

use tunic_attest::Hex;
use tunic_fuzz::fixtures::{NOW, Recording, greeting};
use tunic_fuzz::{RELAY, seed};
use tunic_verifier::tor::link::ask;

const TLS: Hex<32> = Hex([5; 32]);

libfuzzer_sys::fuzz_target!(
    init: seed([greeting(&RELAY.link_certs(TLS)), RELAY.evidence_cell()].concat()),
    |cells: &[u8]| {
        let _ = ask(&mut Recording(cells), TLS, NOW);
    }
);
