//! The client's side of tor's link handshake (tor-spec), up to asking for evidence.
//!
//! The peer is a stranger, and TLS has authenticated nobody. The CERTS cell ties the TLS
//! certificate to a signing key and that to an identity, so a man in the middle can show only
//! his own keys, for which the evidence does not speak.

use std::io::{self, Read, Write};
use std::net::IpAddr;

use tunic_attest::{Check, Ed25519Key, Evidence, Hex, Reader, Refusal, require};

use super::cert::{self, Cert};

const VERSIONS: u8 = 7;
const NETINFO: u8 = 8;
const CERTS: u8 = 129;
const ATTEST: u8 = 200;
const FIXED_PAYLOAD_LEN: u16 = 509;

const ASK: u8 = 1;
const EVIDENCE: u8 = 2;
const DECLINE: u8 = 4;

/// How many cells a relay may send before the one that we wait for.
const MAX_OTHER_CELLS: usize = 32;

/// What a relay showed.
#[derive(Debug)]
pub struct Answer {
    /// Its Ed25519 identity, authenticated on this link.
    pub ed25519_identity: Ed25519Key,
    /// Its signing key, authenticated on this link.
    pub signing_key: Ed25519Key,
    /// The addresses in its descriptor, or none before it has made one.
    pub published: Vec<IpAddr>,
    /// Its evidence.
    pub evidence: Evidence,
}

/// Runs the handshake over a TLS session whose server certificate has the SHA-256 `tls_digest`.
pub fn ask(
    link: &mut (impl Read + Write),
    tls_digest: Hex<32>,
    now: u64,
) -> Result<Answer, Refusal> {
    let broken = |error| Refusal::new(Check::Format, format!("no tor link handshake: {error}"));
    // Circuit ids have two bytes until the version is agreed, and four after.
    link.write_all(&[0, 0, VERSIONS, 0, 4, 0, 4, 0, 5]).map_err(broken)?;
    let (command, versions) = read_cell(link, 2).map_err(broken)?;
    let shared = versions.chunks(2).any(|version| version == [0, 4] || version == [0, 5]);
    require!(
        command == VERSIONS && shared,
        Format,
        "the peer speaks neither link protocol 4 nor 5"
    );

    let certs = wait_for(link, |command, _| command == CERTS).map_err(broken)?;
    let signing = check_certs(&certs, tls_digest, now)?;
    let netinfo = wait_for(link, |command, _| command == NETINFO).map_err(broken)?;
    let published = own_addresses(&netinfo)
        .ok_or_else(|| Refusal::new(Check::Format, "the NETINFO cell is cut short"))?;

    let is_answer =
        |command, payload: &[u8]| command == ATTEST && matches!(payload, [EVIDENCE | DECLINE, ..]);
    let answer = link
        .write_all(&[0, 0, 0, 0, ATTEST, 0, 1, ASK])
        .and_then(|()| wait_for(link, is_answer))
        .map_err(|error| {
            let detail = format!(
                "the relay does not answer a request for evidence, like plain tor ({error})"
            );
            Refusal::new(Check::NoEvidence, detail)
        })?;
    require!(answer[0] == EVIDENCE, NoEvidence, "the relay declines to show evidence");
    let evidence = Evidence::parse(&answer[1..])?;
    Ok(Answer {
        ed25519_identity: signing.signer,
        signing_key: signing.subject,
        published,
        evidence,
    })
}

/// A NETINFO cell has the time, the receiver's address, and then the sender's.
fn own_addresses(netinfo: &[u8]) -> Option<Vec<IpAddr>> {
    let address = |reader: &mut Reader| {
        let [kind, len] = reader.array()?;
        let bytes = reader.take(len.into())?;
        // tor-spec has us ignore one of an unknown type, or of the wrong length.
        Some(match kind {
            4 => <[u8; 4]>::try_from(bytes).ok().map(IpAddr::from),
            6 => <[u8; 16]>::try_from(bytes).ok().map(IpAddr::from),
            _ => None,
        })
    };
    let mut reader = Reader(netinfo);
    reader.take(4).and_then(|_| address(&mut reader))?;
    let all: Option<Vec<_>> = (0..reader.byte()?).map(|_| address(&mut reader)).collect();
    Some(all?.into_iter().flatten().collect())
}

/// Follows a CERTS cell from the identity to the TLS certificate, and returns the first step.
fn check_certs(payload: &[u8], tls_digest: Hex<32>, now: u64) -> Result<Cert, Refusal> {
    let mut reader = Reader(payload);
    let certs: Vec<_> = reader
        .byte()
        .and_then(|count| (0..count).map(|_| reader.byte().zip(reader.counted())).collect())
        .ok_or_else(|| Refusal::new(Check::Format, "the CERTS cell is cut short"))?;
    let verified = |kind, signer| {
        let matching: Vec<_> = certs.iter().filter(|(other, _)| *other == kind).collect();
        require!(
            matching.len() == 1,
            Format,
            "the CERTS cell needs one certificate of type {kind}"
        );
        let cert = Cert::verify(matching[0].1, kind, signer)?;
        cert.check_fresh(now).map(|()| cert)
    };
    let signing = verified(cert::IDENTITY_SIGNING, None)?;
    let link = verified(cert::SIGNING_LINK, Some(signing.subject))?;
    require!(
        link.subject.0 == tls_digest.0,
        Signature,
        "the relay's keys certify another TLS certificate: someone is in the middle"
    );
    Ok(signing)
}

fn wait_for(link: &mut impl Read, wanted: impl Fn(u8, &[u8]) -> bool) -> io::Result<Vec<u8>> {
    for _ in 0..=MAX_OTHER_CELLS {
        let (command, payload) = read_cell(link, 4)?;
        if wanted(command, &payload) {
            return Ok(payload);
        }
    }
    Err(io::Error::other(format!("more than {MAX_OTHER_CELLS} other cells came first")))
}

fn read_cell(link: &mut impl Read, circuit_id_len: usize) -> io::Result<(u8, Vec<u8>)> {
    let mut read = |len| {
        let mut bytes = vec![0; len];
        link.read_exact(&mut bytes).map(|()| bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("it closed the connection"),
            _ => error,
        })
    };
    let command = read(circuit_id_len + 1)?[circuit_id_len];
    let len = match command {
        VERSIONS | 128.. => read(2).map(|len| u16::from_be_bytes([len[0], len[1]]))?,
        _ => FIXED_PAYLOAD_LEN,
    };
    Ok((command, read(len.into())?))
}
