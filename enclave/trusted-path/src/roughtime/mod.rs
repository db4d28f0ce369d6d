//! A Roughtime client, for version 1 (RFC 10049) and its last drafts.
//!
//! An answer counts if:
//! 1. The server's long-term key has delegated to another key.
//! 2. That key has signed a time and the root of a Merkle tree.
//! 3. The time lies within the delegation.
//! 4. Our request, and so our nonce, is a leaf of the tree.

mod message;

use ring::digest::SHA512;
use tunic_attest::Ed25519Key;

use self::message::Message;
use crate::Fault;
use crate::crypto::digest;
use crate::fault::check;

/// The versions that we offer, ascending, each with the way in which its signatures spell the name.
const VERSIONS: [(u32, &str); 2] = [(1, "Roughtime"), (0x8000_000c, "RoughTime")];

/// Brings a request's message to 1,024 bytes; servers ignore shorter ones.
const PADDING: [u8; 908] = [0; 908];
const MAX_PATH_LEN: usize = 32 * 32;

/// A request to one server.
#[derive(Clone, Debug)]
pub struct Question {
    server_key: Ed25519Key,
    packet: Vec<u8>,
}

/// A time that the server vouched for after it had seen a [`Question`], in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    /// Since 1970.
    pub midpoint: u64,
    /// How far from that the truth may be.
    pub radius: u32,
}

/// The parts of a response, none of them believed yet.
struct Response<'a> {
    delegation: &'a [u8],
    delegation_signature: [u8; 64],
    online_key: [u8; 32],
    delegated_from: u64,
    delegated_until: u64,
    signed: &'a [u8],
    signature: [u8; 64],
    version: u32,
    answer: Answer,
    root: [u8; 32],
    path: &'a [u8],
    index: u32,
}

impl Question {
    /// `nonce` must be random, and new.
    pub fn new(server_key: Ed25519Key, nonce: &[u8; 32]) -> Self {
        let packet = message::packet(&[
            (b"VER\0", VERSIONS.map(|(number, _)| number.to_le_bytes()).as_flattened()),
            (b"SRV\0", &digest(&SHA512, &[&[0xff], &server_key.0])),
            (b"NONC", nonce),
            (b"TYPE", &[0; 4]),
            (b"ZZZZ", &PADDING),
        ]);
        Self { server_key, packet }
    }

    /// The datagram to send.
    pub fn packet(&self) -> &[u8] {
        &self.packet
    }

    /// Checks the datagram that came back.
    pub fn verify(&self, packet: &[u8]) -> Result<Answer, Fault> {
        let response = Response::parse(packet).ok_or(Fault::Roughtime("is malformed"))?;
        let version = VERSIONS.iter().find(|(number, _)| *number == response.version);
        let (_, name) = version.ok_or(Fault::Roughtime("has a version that we did not offer"))?;
        let is_signed = |key: [u8; 32], what: &str, bytes: &[u8], signature: &[u8; 64]| {
            let message = [format!("{name} v1 {what} signature\0").as_bytes(), bytes].concat();
            Ed25519Key(key).has_signed(&message, signature)
        };

        let Response { delegation, delegation_signature, signed, signature, answer, .. } = response;
        check(
            is_signed(self.server_key.0, "delegation", delegation, &delegation_signature),
            Fault::Roughtime("is not certified by the key in the policy"),
        )?;
        check(
            is_signed(response.online_key, "response", signed, &signature),
            Fault::Roughtime("has a bad signature"),
        )?;
        check(
            (response.delegated_from..=response.delegated_until).contains(&answer.midpoint),
            Fault::Roughtime("gives a time outside its certificate"),
        )?;
        check(response.includes(&self.packet), Fault::Roughtime("is not for our nonce"))?;
        Ok(answer)
    }
}

impl<'a> Response<'a> {
    fn parse(packet: &'a [u8]) -> Option<Self> {
        let top = Message::in_packet(packet)?;
        // Drafts before the 14th share a version number with later ones, and have no TYPE.
        top.get(b"TYPE").is_none_or(|kind| kind == 1u32.to_le_bytes()).then_some(())?;
        let certificate = Message::parse(top.get(b"CERT")?)?;
        let (delegation, signed) = (certificate.get(b"DELE")?, top.get(b"SREP")?);
        let (terms, time) = (Message::parse(delegation)?, Message::parse(signed)?);
        Some(Self {
            delegation,
            delegation_signature: certificate.array(b"SIG\0")?,
            online_key: terms.array(b"PUBK")?,
            delegated_from: u64::from_le_bytes(terms.array(b"MINT")?),
            delegated_until: u64::from_le_bytes(terms.array(b"MAXT")?),
            signed,
            signature: top.array(b"SIG\0")?,
            version: u32::from_le_bytes(time.array(b"VER\0")?),
            answer: Answer {
                midpoint: u64::from_le_bytes(time.array(b"MIDP")?),
                radius: u32::from_le_bytes(time.array(b"RADI")?),
            },
            root: time.array(b"ROOT")?,
            path: top.get(b"PATH").filter(|p| p.len() % 32 == 0 && p.len() <= MAX_PATH_LEN)?,
            index: u32::from_le_bytes(top.array(b"INDX")?),
        })
    }

    fn includes(&self, request: &[u8]) -> bool {
        let (mut node, mut index) = (digest(&SHA512, &[&[0], request]), self.index);
        for sibling in self.path.chunks(32) {
            let [left, right] = if index & 1 == 0 { [&node, sibling] } else { [sibling, &node] };
            (node, index) = (digest(&SHA512, &[&[1], left, right]), index >> 1);
        }
        index == 0 && node == self.root
    }
}
