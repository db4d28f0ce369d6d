//! Gramine's RA-TLS certificates, around simulated quotes.

use std::sync::LazyLock;

use openssl::sha::{sha256, sha384, sha512};
use tunic_attest::*;
use tunic_signing::DEFAULT_TCB_STATUSES;
use tunic_verifier::tls::{Certificate, ratls};
use tunic_verifier::verify::{Terms, https};

use crate::certificates::*;
use crate::fixtures::*;
use crate::site::*;

static NETWORK: LazyLock<Network> = LazyLock::new(Network::new);
static COLLATERAL: LazyLock<Vec<u8>> =
    LazyLock::new(|| NETWORK.verifier.collateral().to_json().into());

fn terms() -> Terms<'static> {
    let root = &NETWORK.verifier.policy().policy().attestation_root;
    let accepted = &DEFAULT_TCB_STATUSES;
    Terms { root, collateral: &COLLATERAL, measurement: &BUILD, accepted, at: NOW }
}

/// The check that fails, if any.
fn fault(key: &Key, extensions: &[Extension]) -> Option<Check> {
    let certificate = Certificate::new(&key.certificate(extensions)).unwrap();
    terms().check_certificate(&certificate).err().map(|refusal| refusal.check)
}

#[test]
fn either_extension_passes_with_its_own_key_only() {
    let (key, platform) = (Key::new(), NETWORK.platform());
    let (legacy, dice) = (key.legacy(&platform), key.dice(&platform));
    let well_encoded = ("1.2.840.113741.1337.6", legacy.1.clone());
    for extensions in [&[legacy.clone(), dice.clone()][..], &[legacy], &[dice], &[well_encoded]] {
        assert_eq!(fault(&key, extensions), None);
        assert_eq!(fault(&Key::new(), extensions), Some(Check::Keys));
    }
    assert_eq!(fault(&key, &[]), Some(Check::NoEvidence));
}

#[test]
fn wrong_enclaves_are_refused_in_either_extension() {
    for (check, platform) in NETWORK.wrong_platforms() {
        let key = Key::new();
        assert_eq!(fault(&key, &[key.legacy(&platform)]), Some(check));
        assert_eq!(fault(&key, &[key.dice(&platform)]), Some(check));
    }
}

#[test]
fn claims_rewritten_for_another_key_are_refused() {
    let (thief, quote) = (Key::new(), quote_over(&NETWORK.platform(), &Key::new().claims()));
    assert_eq!(fault(&thief, &[dice(&quote, &thief.claims())]), Some(Check::ReportData));
}

#[test]
fn a_good_legacy_extension_does_not_excuse_a_bad_standard_one() {
    let (key, platform) = (Key::new(), NETWORK.platform());
    let legacy = key.legacy(&platform);
    assert_eq!(fault(&key, &[legacy.clone(), Key::new().dice(&platform)]), Some(Check::Keys));
    assert_eq!(fault(&key, &[legacy, (DICE, vec![0])]), Some(Check::Format));
}

#[test]
fn every_hash_in_the_claims_must_name_the_key_and_there_must_be_one() {
    let (key, platform) = (Key::new(), NETWORK.platform());
    let with = |members: &[&[u8]]| {
        let claims = [vec![0xa0 + members.len() as u8], members.concat()].concat();
        fault(&key, &[dice_over(&platform, &claims)])
    };
    let (public, nonce) = (key.public(), b"\x65nonce\x42ab");
    let good = pubkey_hash(1, &sha256(&public));
    assert_eq!(with(&[nonce, &good]), None);
    assert_eq!(with(&[&pubkey_hash(7, &sha384(&public))]), None);
    assert_eq!(with(&[&pubkey_hash(8, &sha512(&public))]), None);
    assert_eq!(with(&[]), Some(Check::Keys));
    assert_eq!(with(&[nonce]), Some(Check::Keys));
    assert_eq!(with(&[&good, &pubkey_hash(1, &[0; 32])]), Some(Check::Keys));
    assert_eq!(with(&[&pubkey_hash(1, &sha256(&public)[..16])]), Some(Check::Keys));
    assert_eq!(with(&[&pubkey_hash(2, &sha256(&public)[..16])]), Some(Check::Format));
    let mut array_of_one = good.clone();
    array_of_one[b"\x6bpubkey-hash".len() + 3] = 0x81;
    assert_eq!(with(&[&array_of_one]), Some(Check::Format));
}

#[test]
fn malformed_extensions_are_refused() {
    let (key, platform) = (Key::new(), NETWORK.platform());
    let (legacy, (_, cbor)) = (key.legacy(&platform), key.dice(&platform));
    let with = |at: usize, byte| [&cbor[..at], &[byte], &cbor[at + 1..]].concat();
    let (cut, longer) = (cbor[..cbor.len() - 1].to_vec(), [&cbor[..], &[0]].concat());
    for cbor in [with(2, 0x61), with(3, 0x83), cut, longer] {
        assert_eq!(fault(&key, &[(DICE, cbor)]), Some(Check::Format));
    }
    let endless = [&[0xbb][..], &[0xff; 8]].concat();
    assert_eq!(fault(&key, &[dice_over(&platform, &endless)]), Some(Check::Format));
    assert_eq!(fault(&key, &[(DICE, cbor.clone()), (DICE, cbor)]), Some(Check::Format));
    assert_eq!(fault(&key, &[legacy.clone(), legacy]), Some(Check::Format));
    assert_eq!(fault(&key, &[(LEGACY, vec![3, 0])]), Some(Check::Format));
}

#[test]
fn a_live_server_must_hold_the_quoted_key() {
    let key = Key::new();
    let extensions = [key.dice(&NETWORK.platform())];
    let live = |key| {
        let site = Site::new(key, &extensions);
        site.visited(|server| https::check_ratls(&terms(), server, PATIENCE)).unwrap().1
    };
    assert_eq!(live(&key).unwrap().measurement, BUILD);
    assert_eq!(live(&Key::new()).unwrap_err().check, Check::Keys);
}

#[test]
fn files_are_read_as_people_save_them() {
    let (key, text) = (Key::new(), |pem| String::from_utf8(pem).unwrap());
    let certificate = key.certificate(&[]);
    let pem = text(certificate.to_pem().unwrap());
    let issuer = text(Key::new().certificate(&[]).to_pem().unwrap());
    for file in [
        certificate.to_der().unwrap(),
        format!("\u{feff}{}", pem.trim_end().replace('\n', "\r\n")).into(),
        format!("depth=0\n{pem}{issuer}").into(),
    ] {
        assert_eq!(Certificate::from_file(&file).unwrap().public_key(), key.public());
    }
    for file in ["", &pem[..pem.len() / 2], &pem.replacen('\n', "\nProc-Type: 4,ENCRYPTED\n", 1)] {
        assert_eq!(Certificate::from_file(file.as_bytes()).unwrap_err().check, Check::Format);
    }
}

/// The one real certificate with a DICE extension is from a debug enclave, so the command refuses
/// it before it comes to the binding.
#[test]
#[ignore = "needs the third-party quotes in ../shared/quotes"]
fn gramines_own_claims_lead_from_its_quote_to_its_key() {
    const REPORT_DATA: std::ops::Range<usize> = 368..432;
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/quotes/gramine-ratls-ccc");
    let file = std::fs::read(format!("{path}/cert.pem")).unwrap();
    let certificate = Certificate::from_file(&file).unwrap();
    assert!(certificate.extension(&[ratls::DICE_OID]).unwrap().is_some());
    let carried = ratls::read(&certificate).unwrap();
    carried.check_binding(&Hex(carried.quote[REPORT_DATA].try_into().unwrap())).unwrap();
}
