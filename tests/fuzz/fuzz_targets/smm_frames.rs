//! The same bytes as a call to the daemon, a reply's payload, and a welcome. No welcome may pass.
#![no_main]

use std::sync::LazyLock;

use tunic_attest::policy::TrustedPath;
use tunic_fuzz::seed;
use tunic_trusted_path::boot::ModuleKey;
use tunic_trusted_path::operation::{Operation, Reading};
use tunic_trusted_path::session::Handshake;
use tunic_trusted_path::{Call, ClientKey};

#[path = "../../../enclave/trusted-path/tests/trusted_path/tpm.rs"]
mod tpm;

static MODULE: LazyLock<ModuleKey> = LazyLock::new(|| {
    let boot = tpm::report().verify(&tpm::NONCE).unwrap();
    let (firmware, tpm_keys) = (vec![boot.firmware], vec![boot.tpm_key]);
    boot.appraise(&TrustedPath { firmware, tpm_keys, owners: vec![], clock: None }).unwrap()
});

libfuzzer_sys::fuzz_target!(init: seed([&[2][..], &[0; 127]].concat()), |bytes: &[u8]| {
    if let Some(call) = Call::parse(bytes) {
        assert_eq!(call.to_bytes(), bytes);
    }
    if let Some(Ok(data)) = bytes.first_chunk().map(|it| Operation::Clock.reply(&(*it).into())) {
        assert_eq!(Reading::parse(&data).is_ok(), data.len() >= 32);
    }
    if let Ok(welcome) = bytes.try_into() {
        let (handshake, _) = Handshake::begin(&MODULE, &ClientKey([1; 32].into())).unwrap();
        assert!(handshake.finish(welcome).is_err());
    }
});
