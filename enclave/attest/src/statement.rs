//! What a piece of evidence is for.
//!
//! On the wire a statement has no tag: its members stand beside the common claims. No member
//! belongs to two statements, and claims with members of two are refused.

use serde::{Deserialize, Serialize};

use crate::{Ed25519Key, Hex, KeyLabel, LocalProof, Tunnel, X25519Key};

/// The one thing that an enclave states in a piece of evidence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, try_from = "Members")]
pub enum Statement {
    /// These are my keys, and this is how I run.
    Node(NodeEvidence),
    /// Encrypt a parcel to me. It also asks a machine's owner for the console.
    Offer(Offer),
    /// I have made this parcel.
    Voucher {
        /// SHA-256 of its encapsulated key and ciphertext.
        parcel_digest: Hex<32>,
    },
    /// Admit this tunnel. It says nothing of how the node runs.
    TunnelOffer {
        /// With the inner addresses, in every role.
        tunnel_offer: Tunnel,
    },
}

impl Statement {
    /// The node's evidence, if that is what this is.
    pub fn node(&self) -> Option<&NodeEvidence> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }
}

/// A node's keys, and how it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeEvidence {
    /// What locks the keys, if anything. A running node does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passphrase: Option<Passphrase>,
    /// The keys of a relay, bridge or authority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relay: Option<RelayKeys>,
    /// What confines its onion and signing keys. Release 0.1.0 confines none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_label: Option<KeyLabel>,
    /// The keys of an authority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub voting: Option<VotingKeys>,
    /// It keeps onion descriptors in the oblivious store, and answers private lookups.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pir: bool,
    /// The addresses of an onion service.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub onion_addresses: Vec<String>,
    /// A web node's key: SHA-256 of its SubjectPublicKeyInfo.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_key: Option<Hex<32>>,
    /// A client's [`LinkKey`](crate::LinkKey).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_key: Option<Ed25519Key>,
    /// The tunnel that it has joined, and outside which it reaches only its own host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<Tunnel>,
}

impl NodeEvidence {
    /// The keys that peers hold it against. Evidence that names others is of no use.
    pub fn keys(&self) -> impl PartialEq + use<> {
        (self.relay, self.voting, self.tls_key)
    }
}

/// The keys under which a node takes secrets in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Offer {
    /// The key that a machine's owner allows to use the keyboard and the serial port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub console_key: Option<X25519Key>,
    /// The identity of the relay that makes the offer, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receiver: Option<Ed25519Key>,
    /// The key to which a handover or an import is encrypted.
    pub receive_key: X25519Key,
    /// Shows a predecessor on the same CPU which build holds that key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_proof: Option<LocalProof>,
}

/// The members of every statement, as anyone may mix them.
#[derive(Deserialize)]
struct Members {
    #[serde(flatten)]
    node: NodeEvidence,
    console_key: Option<X25519Key>,
    receiver: Option<Ed25519Key>,
    receive_key: Option<X25519Key>,
    local_proof: Option<LocalProof>,
    parcel_digest: Option<Hex<32>>,
    tunnel_offer: Option<Tunnel>,
}

impl TryFrom<Members> for Statement {
    type Error = &'static str;

    fn try_from(members: Members) -> Result<Self, Self::Error> {
        let Members { node, console_key, receiver, receive_key, local_proof, .. } = members;
        let is_node = node != NodeEvidence::default();
        let is_offer = console_key.is_some() || receiver.is_some() || local_proof.is_some();
        match (is_node, is_offer, receive_key, members.parcel_digest, members.tunnel_offer) {
            (_, false, None, None, None) => Ok(Self::Node(node)),
            (false, _, Some(receive_key), None, None) => {
                Ok(Self::Offer(Offer { console_key, receiver, receive_key, local_proof }))
            }
            (false, false, None, Some(parcel_digest), None) => Ok(Self::Voucher { parcel_digest }),
            (false, false, None, None, Some(tunnel_offer)) => {
                Ok(Self::TunnelOffer { tunnel_offer })
            }
            _ => Err("they are not exactly one statement"),
        }
    }
}

/// Since when a node's keys have been under a passphrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Passphrase {
    /// Since before they were in an enclave. No sealed copy opens without one.
    SinceBirth,
    /// Only since later. An older copy may open without.
    SetLater,
}

impl Passphrase {
    /// How reports put it.
    pub fn describe(passphrase: Option<Self>) -> &'static str {
        match passphrase {
            Some(Self::SinceBirth) => "under a passphrase since birth",
            Some(Self::SetLater) => "under a passphrase that was set later",
            None => "under NO passphrase",
        }
    }
}

/// A relay's public keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RelayKeys {
    /// The fingerprint: SHA-1 of the RSA identity key.
    pub rsa_identity: Hex<20>,
    /// The Ed25519 master key.
    pub ed25519_identity: Ed25519Key,
    /// The Ed25519 key that signs descriptors and link certificates.
    pub signing_key: Ed25519Key,
    /// The Curve25519 onion key.
    pub ntor_key: X25519Key,
}

/// An authority's voting keys, each as the SHA-1 of the RSA key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VotingKeys {
    /// The `v3ident` of its `DirAuthority` line.
    pub identity: Hex<20>,
    /// The key that signs its votes.
    pub signing_key: Hex<20>,
}
