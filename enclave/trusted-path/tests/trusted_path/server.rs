//! Roughtime responses with any version and any index.

use ring::digest::{SHA512, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};
use tunic_attest::Ed25519Key;
use tunic_trusted_path::roughtime::{Answer, Question};

pub const ANSWER: Answer = Answer { midpoint: 1_800_000_000, radius: 3 };

fn key() -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap()
}

pub fn question() -> Question {
    Question::new(Ed25519Key(key().public_key().as_ref().try_into().unwrap()), &[2; 32])
}

fn message(pairs: &[(&str, &[u8])]) -> Vec<u8> {
    let mut bytes = (pairs.len() as u32).to_le_bytes().to_vec();
    for end in 1..pairs.len() {
        bytes.extend(pairs[..end].iter().map(|it| it.1.len() as u32).sum::<u32>().to_le_bytes());
    }
    bytes.extend(pairs.iter().flat_map(|pair| pair.0.bytes()));
    bytes.extend(pairs.iter().flat_map(|pair| pair.1));
    bytes
}

/// [`ANSWER`] to [`question`], as a tree's only leaf.
pub fn response(version: u32, index: u32) -> Vec<u8> {
    let sign = |what: &str, bytes: &[u8]| {
        key().sign(&[format!("Roughtime v1 {what} signature\0").as_bytes(), bytes].concat())
    };
    let leaf = digest(&SHA512, &[&[0], question().packet()].concat());
    let signed = message(&[
        ("VER\0", &version.to_le_bytes()),
        ("RADI", &ANSWER.radius.to_le_bytes()),
        ("MIDP", &ANSWER.midpoint.to_le_bytes()),
        ("ROOT", &leaf.as_ref()[..32]),
    ]);
    let terms =
        message(&[("PUBK", key().public_key().as_ref()), ("MINT", &[0; 8]), ("MAXT", &[255; 8])]);
    let top = message(&[
        ("SIG\0", sign("response", &signed).as_ref()),
        ("TYPE", &1u32.to_le_bytes()),
        ("PATH", &[]),
        ("SREP", &signed),
        ("CERT", &message(&[("SIG\0", sign("delegation", &terms).as_ref()), ("DELE", &terms)])),
        ("INDX", &index.to_le_bytes()),
    ]);
    [&b"ROUGHTIM"[..], &(top.len() as u32).to_le_bytes(), &top].concat()
}
