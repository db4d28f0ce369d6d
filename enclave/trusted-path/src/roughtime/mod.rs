//! A Roughtime client, for version 1 (RFC 10049) and its last drafts.
//!
//! An answer counts if:
//! 1. The server's long-term key has delegated to another key.
//! 2. That key has signed a time and the root of a Merkle tree.
//! 3. The time lies within the delegation.
//! 4. Our request, and so our nonce, is a leaf of the tree.

mod message;

use tunic_attest::Ed25519Key;
use tunic_attest::crypto::{prefix, sha512};

use self::message::{MALFORMED, Message};
use crate::PathFault;
use crate::fault::check;

/// The versions that we offer, ascending, each with the way in which its signatures spell the name.
const VERSIONS: [(u32, &str); 2] = [(1, "Roughtime"), (0x8000_000c, "RoughTime")];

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

impl Question {
    /// `nonce` must be random, and new.
    pub fn new(server_key: Ed25519Key, nonce: &[u8; 32]) -> Self {
        let (versions, server) = (VERSIONS.map(|it| it.0), hash(&[&[0xff], &server_key.0]));
        Self { server_key, packet: message::request(versions, &server, nonce) }
    }

    /// The datagram to send.
    pub fn packet(&self) -> &[u8] {
        &self.packet
    }

    /// Checks the datagram that came back.
    pub fn verify(&self, packet: &[u8]) -> Result<Answer, PathFault> {
        let top = Message::in_packet(packet)?;
        // Drafts before the 14th share a version number with later ones, and have no TYPE.
        check(top.get(b"TYPE").ok().is_none_or(|kind| kind == 1u32.to_le_bytes()), MALFORMED)?;
        let certificate = Message::parse(top.get(b"CERT")?)?;
        let delegation = Message::parse(certificate.get(b"DELE")?)?;
        let response = Message::parse(top.get(b"SREP")?)?;

        let version = u32::from_le_bytes(response.array(b"VER\0")?);
        let version = VERSIONS.iter().find(|(number, _)| *number == version);
        let (_, name) =
            version.ok_or(PathFault::Roughtime("has a version that we did not offer"))?;
        let is_signed = |key: Ed25519Key, what: &str, outer: &Message, tag| {
            let context = format!("{name} v1 {what} signature\0");
            let message = [context.as_bytes(), outer.get(tag)?].concat();
            Ok(key.has_signed(&message, &outer.array::<64>(b"SIG\0")?))
        };
        let is_certified = is_signed(self.server_key, "delegation", &certificate, b"DELE")?;
        check(is_certified, PathFault::Roughtime("is not certified by the key in the policy"))?;
        let is_sound =
            is_signed(Ed25519Key(delegation.array(b"PUBK")?), "response", &top, b"SREP")?;
        check(is_sound, PathFault::Roughtime("has a bad signature"))?;

        let midpoint = u64::from_le_bytes(response.array(b"MIDP")?);
        let limit = |tag| delegation.array(tag).map(u64::from_le_bytes);
        let is_delegated = (limit(b"MINT")?..=limit(b"MAXT")?).contains(&midpoint);
        check(is_delegated, PathFault::Roughtime("gives a time outside its certificate"))?;
        let root = self.root_by(top.get(b"PATH")?, u32::from_le_bytes(top.array(b"INDX")?))?;
        check(
            root == Some(response.array(b"ROOT")?),
            PathFault::Roughtime("is not for our nonce"),
        )?;
        Ok(Answer { midpoint, radius: u32::from_le_bytes(response.array(b"RADI")?) })
    }

    /// The root to which `path` leads from our request as leaf `index`; `None` if a tree of that
    /// height has no such leaf.
    fn root_by(&self, path: &[u8], mut index: u32) -> Result<Option<[u8; 32]>, PathFault> {
        check(path.len().is_multiple_of(32) && path.len() <= MAX_PATH_LEN, MALFORMED)?;
        let mut node = hash(&[&[0], &self.packet]);
        for sibling in path.chunks(32) {
            let [left, right] = if index & 1 == 0 { [&node, sibling] } else { [sibling, &node] };
            (node, index) = (hash(&[&[1], left, right]), index >> 1);
        }
        Ok((index == 0).then_some(node))
    }
}

fn hash(parts: &[&[u8]]) -> [u8; 32] {
    prefix(&sha512(parts))
}
