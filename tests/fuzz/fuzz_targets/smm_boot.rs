//! The daemon's report on the boot, with its quote signed as if by a TPM. Only the sound log and
//! key may give the sound measurement.
#![no_main]

use tunic_fuzz::seed;
use tunic_trusted_path::boot::BootReport;

#[path = "../../../enclave/trusted-path/tests/trusted_path/tpm.rs"]
mod tpm;

libfuzzer_sys::fuzz_target!(init: seed(tpm::to_bytes(&tpm::report())), |bytes: &[u8]| {
    let Ok(report) = BootReport::parse(bytes) else { return };
    assert_eq!(tpm::to_bytes(&report), bytes);
    if let Ok(measured) = tpm::signed(report.clone()).verify(&tpm::NONCE) {
        let sound = tpm::report();
        assert_eq!(report.module_key, sound.module_key);
        assert_eq!(measured.firmware, sound.verify(&tpm::NONCE).unwrap().firmware);
    }
});
