//! `verify --relay`, against a TLS server on loopback and against recorded cells.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use openssl::asn1::Asn1Time;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::rsa::Rsa;
use openssl::ssl::{SslAcceptor, SslMethod};
use openssl::x509::X509;
use tunic_attest::*;
use tunic_verifier::tor::link::ask;
use tunic_verifier::verify::{Question, relay};

use crate::fixtures::*;

const TLS: Hex<32> = Hex([5; 32]);

fn acceptor() -> (SslAcceptor, Hex<32>) {
    let key = PKey::from_rsa(Rsa::generate(2048).unwrap()).unwrap();
    let mut builder = X509::builder().unwrap();
    builder.set_pubkey(&key).unwrap();
    builder.set_not_before(&Asn1Time::days_from_now(0).unwrap()).unwrap();
    builder.set_not_after(&Asn1Time::days_from_now(1).unwrap()).unwrap();
    builder.sign(&key, MessageDigest::sha256()).unwrap();
    let certificate = builder.build();
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
    acceptor.set_private_key(&key).unwrap();
    acceptor.set_certificate(&certificate).unwrap();
    (acceptor.build(), Hex(openssl::sha::sha256(&certificate.to_der().unwrap())))
}

/// Checks a server that shakes hands as `relay`, and sends `answer` once it is asked.
fn live(
    question: &Question,
    relay: &Relay,
    answer: &[u8],
    seconds: u64,
) -> Result<Attested, Refusal> {
    let (acceptor, tls_digest) = acceptor();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut tls = acceptor.accept(listener.accept().unwrap().0).unwrap();
            let (mut versions, mut request) = ([0; 9], [0; 8]);
            tls.read_exact(&mut versions).unwrap();
            assert_eq!(versions, cell(7, &[0, 4, 0, 5])[2..]);
            tls.write_all(&greeting(&relay.link_certs(tls_digest))).unwrap();
            tls.read_exact(&mut request).unwrap();
            assert_eq!(request, *cell(200, &[1]));
            tls.write_all(answer).unwrap();
            // Stays until the client hangs up.
            let _ = tls.read(&mut [0]);
        });
        relay::check(question, &address, Duration::from_secs(seconds)).unwrap().1
    })
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Refusal>, check: Check, words: &str) {
    let refusal = result.err().expect("it was accepted");
    assert!(refusal.check == check && refusal.detail.contains(words), "{refusal}");
}

#[test]
fn an_honest_relay_verifies_as_itself_only() {
    let network = Network::new();
    let relay = network.relay();
    let answer = [cell(128, &[0; 9]), cell(200, &[1]), relay.evidence_cell()].concat();
    assert_eq!(
        live(&network.question(), &relay, &answer, 30).unwrap().bound.relay,
        Some(relay.keys)
    );
    let other = Question { fingerprint: Some(Hex([0; 20])), ..network.question() };
    assert_refused(live(&other, &relay, &answer, 30), Check::Keys, "RSA identity");
}

#[test]
fn evidence_relayed_from_a_genuine_enclave() {
    let network = Network::new();
    let verdict = live(&network.question(), &network.relay(), &network.relay().evidence_cell(), 30);
    assert_refused(verdict, Check::Keys, "Ed25519 identity");
}

#[test]
fn silence_ends_in_bounded_time() {
    let (network, started) = (Network::new(), Instant::now());
    assert_refused(
        live(&network.question(), &network.relay(), &[], 2),
        Check::NoEvidence,
        "timed out",
    );
    assert!(started.elapsed() < Duration::from_secs(30));
}

#[test]
fn certificates_that_do_not_lead_to_this_session() {
    let relay = Network::new().relay();
    let with = |certs: &[Vec<u8>], now| {
        ask(&mut Recording(&[greeting(certs), relay.evidence_cell()].concat()), TLS, now)
    };
    let [signing, link] = relay.link_certs(TLS).try_into().unwrap();
    assert!(with(&relay.link_certs(TLS), NOW).is_ok());
    assert_refused(with(&relay.link_certs(TLS), CERT_EXPIRY + 1), Check::Signature, "expired");
    assert_refused(with(&relay.link_certs(Hex([6; 32])), NOW), Check::Signature, "in the middle");
    assert_refused(
        with(&[signing.clone(), cert(5, Ed25519Key(TLS.0), &ed25519())], NOW),
        Check::Signature,
        "type 5",
    );
    assert_refused(with(std::slice::from_ref(&link), NOW), Check::Format, "type 4");
    assert_refused(
        with(&[signing.clone(), link.clone(), link.clone()], NOW),
        Check::Format,
        "type 5",
    );

    let changed = |change: fn(&mut Vec<u8>)| {
        let mut signing = signing.clone();
        change(&mut signing);
        with(&[signing, link.clone()], NOW)
    };
    assert_refused(changed(|cert| cert[7] ^= 1), Check::Signature, "type 4");
    assert_refused(changed(|cert| cert[0] = 2), Check::Format, "type 4");
    assert_refused(changed(|cert| cert.push(0)), Check::Format, "type 4");
    let unknown_critical_extension = changed(|cert| {
        cert[39] = 2;
        cert.splice(40..40, [0, 0, 99, 1]);
    });
    assert_refused(unknown_critical_extension, Check::Format, "type 4");
}

#[test]
fn the_published_addresses_come_from_netinfo() {
    let relay = Network::new().relay();
    let with = |own: &[u8]| {
        let mut cells = greeting(&relay.link_certs(TLS));
        let (at, netinfo) = (cells.len() - 509, [&[0, 0, 0, 0, 4, 4, 10, 0, 0, 9], own].concat());
        cells[at..][..netinfo.len()].copy_from_slice(&netinfo);
        ask(&mut Recording(&[cells, relay.evidence_cell()].concat()), TLS, NOW)
    };
    let own = [&[3, 4, 4, 192, 0, 2, 1, 9, 1, 0, 6, 16][..], &[0x20; 16]].concat();
    let expected = [IpAddr::from([192, 0, 2, 1]), IpAddr::from([0x20_u8; 16])];
    assert_eq!(with(&own).unwrap().published, expected);
    assert_refused(with(&[255]), Check::Format, "NETINFO");
}

#[test]
fn answers_other_than_evidence() {
    let relay = Network::new().relay();
    let answer = |cells: Vec<u8>| {
        ask(&mut Recording(&[greeting(&relay.link_certs(TLS)), cells].concat()), TLS, NOW)
    };
    assert_refused(answer(cell(200, &[4])), Check::NoEvidence, "declines");
    assert_refused(answer(Vec::new()), Check::NoEvidence, "closed");
    assert_refused(answer(cell(128, &[]).repeat(100)), Check::NoEvidence, "32 other cells");
    assert_refused(answer(cell(200, &[2; 20_000])), Check::Format, "limit");
    assert_refused(
        ask(&mut Recording(&cell(7, &[0, 3])[2..]), TLS, NOW),
        Check::Format,
        "protocol",
    );
    let other_cell = cell(128, &[0, 4]);
    assert_refused(ask(&mut Recording(&other_cell[2..]), TLS, NOW), Check::Format, "protocol");
}
