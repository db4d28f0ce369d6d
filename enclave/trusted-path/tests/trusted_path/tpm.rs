//! A key that signs anything, which a TPM's restricted key does not.

use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as P256, EcdsaKeyPair, KeyPair};
use tunic_trusted_path::boot::{BootReport, PCR_SELECTION};

pub const NONCE: [u8; 32] = [7; 32];
const MODULE_KEY: [u8; 32] = [9; 32];

fn sha256(parts: &[&[u8]]) -> Vec<u8> {
    digest(&SHA256, &parts.concat()).as_ref().to_vec()
}

/// A sound report on one stage and the key.
pub fn report() -> BootReport {
    let digests = [sha256(&[b"a stage"]), sha256(&[b"tunic-smm-key-v1", &MODULE_KEY])];
    let pcr = digests.iter().fold(vec![0; 32], |pcr, event| sha256(&[&pcr, event]));
    let head = b"\xffTCG\x80\x18\0\0\0\x20";
    signed(BootReport {
        tpm_key: [0; 65],
        quote: [&head[..], &NONCE, &[0; 25], &PCR_SELECTION, &[0, 32], &sha256(&[&pcr])].concat(),
        signature: [0; 64],
        module_key: MODULE_KEY,
        events: digests.map(|digest| [digest, vec![0; 32]].concat().try_into().unwrap()).into(),
    })
}

/// The report with its quote signed by a new key.
pub fn signed(report: BootReport) -> BootReport {
    let random = SystemRandom::new();
    let secret = EcdsaKeyPair::generate_pkcs8(&P256, &random).unwrap();
    let key = EcdsaKeyPair::from_pkcs8(&P256, secret.as_ref(), &random).unwrap();
    BootReport {
        tpm_key: key.public_key().as_ref().try_into().unwrap(),
        signature: key.sign(&random, &report.quote).unwrap().as_ref().try_into().unwrap(),
        ..report
    }
}

/// The report as the daemon sends it.
pub fn to_bytes(report: &BootReport) -> Vec<u8> {
    let BootReport { tpm_key, quote, signature, module_key, events } = report;
    let len = (quote.len() as u16).to_be_bytes();
    [&tpm_key[..], &len, quote, signature, module_key, events.as_flattened()].concat()
}
