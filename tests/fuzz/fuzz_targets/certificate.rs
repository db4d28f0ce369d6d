//! The certificate that `tunic verify` gets from a TLS server or a file.
#![no_main]

use tunic_fuzz::certificates::Key;
use tunic_fuzz::{NETWORK, seed};
use tunic_verifier::tls::{Certificate, ratls};

fn with_every_extension() -> Vec<u8> {
    let (key, platform) = (Key::new(), NETWORK.platform());
    let evidence = key.evidence(&NETWORK, &platform, |_| ());
    key.certificate(&[key.dice(&platform), key.legacy(&platform), evidence]).to_der().unwrap()
}

libfuzzer_sys::fuzz_target!(
    init: seed(with_every_extension()),
    |file: &[u8]| {
        if let Ok(certificate) = Certificate::from_file(file) {
            let _ = (certificate.evidence(), ratls::read(&certificate));
        }
    }
);
