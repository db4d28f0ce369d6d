//! The same bytes as a reply's payload and as a welcome. No welcome may pass.
#![no_main]

use std::sync::LazyLock;

use tunic_attest::policy::TrustedPath;
use tunic_fuzz::seed;
use tunic_trusted_path::ClientKey;
use tunic_trusted_path::boot::ModuleKey;
use tunic_trusted_path::operation::{Operation, Reading};
use tunic_trusted_path::session::Session;

#[expect(dead_code, reason = "no report is sent here")]
#[path = "../../../enclave/trusted-path/tests/trusted_path/tpm.rs"]
mod tpm;

static MODULE: LazyLock<ModuleKey> = LazyLock::new(|| {
    let boot = tpm::report().verify(&tpm::NONCE).unwrap();
    let (firmware, tpm_keys) = (vec![boot.firmware], vec![boot.tpm_key]);
    boot.appraise(&TrustedPath { firmware, tpm_keys, owners: vec![], clock: None }).unwrap()
});

libfuzzer_sys::fuzz_target!(init: seed([&[2][..], &[0; 127]].concat()), |bytes: &[u8]| {
    if let Some(Ok(data)) = bytes.first_chunk().map(|it| Operation::Clock.reply(&(*it).into())) {
        assert_eq!(Reading::parse(&data).is_ok(), data.len() >= 32);
    }
    if let Ok(welcome) = bytes.try_into() {
        assert!(Session::open(&MODULE, &ClientKey([1; 32].into()), |_| Ok(welcome)).is_err());
    }
});
