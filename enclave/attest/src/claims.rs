//! What an enclave says about itself.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::policy::ClockSource;
use crate::{Check, Hex, KeyLabel, LocalProof, PolicyRoot, Refusal, require, tls};

/// What a node is for. It is fixed at birth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// A public relay, exit or not.
    Relay,
    /// An unlisted relay.
    Bridge,
    /// A directory authority.
    Authority,
    /// An onion service.
    Onion,
    /// An attested client.
    Client,
    /// A TLS server. It is the one role in which tor does not run.
    Web,
}

impl Role {
    /// The program that has this role, by the name under which a policy lists it.
    pub fn program(self) -> &'static str {
        if self == Self::Web { tls::PROGRAM } else { "tor" }
    }
}

/// A word that names no [`Role`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a role; use relay, exit, bridge, authority, onion, client or web")]
pub struct UnknownRole;

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Relay => "relay",
            Self::Bridge => "bridge",
            Self::Authority => "authority",
            Self::Onion => "onion",
            Self::Client => "client",
            Self::Web => "web",
        })
    }
}

impl FromStr for Role {
    type Err = UnknownRole;

    fn from_str(word: &str) -> Result<Self, UnknownRole> {
        match word {
            "relay" | "exit" => Ok(Self::Relay),
            "bridge" => Ok(Self::Bridge),
            "authority" => Ok(Self::Authority),
            "onion" => Ok(Self::Onion),
            "client" => Ok(Self::Client),
            "web" => Ok(Self::Web),
            _ => Err(UnknownRole),
        }
    }
}

/// Where a node's identity keys come from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// Made inside an enclave.
    Born {
        /// The policy held then; 0 if there was none yet.
        policy_version: u64,
        /// For each CPU model (FMSPC) that has held the keys, its lowest security version while it
        /// did. The keys are as safe as the weakest place where they have been.
        cpu_svn: BTreeMap<Hex<6>, Hex<16>>,
    },
    /// Brought in from outside, where a copy may remain.
    Imported,
}

impl Origin {
    /// Notes that the keys have been on a CPU of the model `fmspc` under the version `svn`.
    pub fn was_on(&mut self, fmspc: Hex<6>, svn: Hex<16>) {
        if let Self::Born { cpu_svn, .. } = self {
            let lowest = cpu_svn.entry(fmspc).or_insert(svn);
            lowest.0.iter_mut().zip(svn.0).for_each(|(low, component)| *low = component.min(*low));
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
    pub ed25519_identity: Hex<32>,
    /// The Ed25519 key that signs descriptors and link certificates.
    pub signing_key: Hex<32>,
    /// The Curve25519 onion key.
    pub ntor_key: Hex<32>,
}

/// An authority's voting keys, each as the SHA-1 of the RSA key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VotingKeys {
    /// The `v3ident` of its `DirAuthority` line.
    pub identity: Hex<20>,
    /// The key that signs its votes.
    pub signing_key: Hex<20>,
}

/// The statement under a quote. Unknown members are ignored, so a later release can add claims.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    /// The name under which a policy lists this build.
    pub program: String,
    /// What the node is for.
    pub role: Role,
    /// Whose policies it obeys.
    pub policy_root: PolicyRoot,
    /// The policy that it holds; 0 for none.
    pub policy_version: u64,
    /// Where its identity comes from.
    pub origin: Origin,
    /// What anchors the firmware's clock. `None` on the host's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock: Option<ClockSource>,
    /// The key that a machine's owner allows to use the keyboard and the serial port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub console_key: Option<Hex<32>>,
    /// What locks the keys, if anything. A running node does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passphrase: Option<Passphrase>,
    /// The keys of a relay, bridge or authority.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relay: Option<RelayKeys>,
    /// What confines its onion and signing keys. Release 0.1.0 confines none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_label: Option<KeyLabel>,
    /// The keys of an authority.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub voting: Option<VotingKeys>,
    /// It keeps onion descriptors in the oblivious store, and answers private lookups.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pir: bool,
    /// The addresses of an onion service.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub onion_addresses: Vec<String>,
    /// A web node's key, as [`tls::key_digest`] names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_key: Option<Hex<32>>,
    /// A client's [`LinkKey`](crate::LinkKey).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link_key: Option<Hex<32>>,
    /// The Ed25519 identity of the relay that makes an offer, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receiver: Option<Hex<32>>,
    /// The key to which a handover or an import is encrypted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receive_key: Option<Hex<32>>,
    /// Shows a predecessor on the same CPU which build holds that key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub local_proof: Option<LocalProof>,
    /// The digest of a parcel that this enclave sends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parcel_digest: Option<Hex<32>>,
    /// The tunnel that it has joined, and outside which it reaches only its own host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<crate::Tunnel>,
    /// A tunnel for a gateway to admit. This says nothing of how the node runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tunnel_offer: Option<crate::Tunnel>,
}

impl Claims {
    /// The claims that all evidence has, without any key.
    pub fn new(
        program: &str,
        role: Role,
        policy_root: PolicyRoot,
        policy_version: u64,
        origin: Origin,
    ) -> Self {
        Self {
            program: program.into(),
            role,
            policy_root,
            policy_version,
            origin,
            clock: None,
            console_key: None,
            passphrase: None,
            relay: None,
            key_label: None,
            voting: None,
            pir: false,
            onion_addresses: Vec::new(),
            tls_key: None,
            link_key: None,
            receiver: None,
            receive_key: None,
            local_proof: None,
            parcel_digest: None,
            tunnel: None,
            tunnel_offer: None,
        }
    }

    /// Parses claims whose strings are then safe to log, verified or not.
    pub(crate) fn parse(json: &[u8]) -> Result<Self, Refusal> {
        let claims: Self = serde_json::from_slice(json)
            .map_err(|error| Refusal::new(Check::Format, format_args!("bad claims: {error}")))?;
        require!(
            is_name(&claims.program) && claims.onion_addresses.iter().all(|name| is_name(name)),
            Format,
            "a name in the claims is not 1 to 64 letters, digits, dots, dashes or underscores"
        );
        Ok(claims)
    }
}

pub(crate) fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
