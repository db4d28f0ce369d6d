//! What the host asks of a node, and what it answers.
//!
//! The host writes one request at a time. An enclave reads it when it starts, and a running one
//! looks twice a second.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use tunic_attest::{Measurement, Origin, PolicyRoot, Role, Tunnel, TunnelKey};

use crate::{Identity, PlatformKind, Stage};

/// One request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    /// Differs from the previous request's, and comes back in the response.
    pub id: String,
    /// Makes the node if it does not exist, and must match it if it does.
    pub setup: Option<Setup>,
    /// What to do.
    pub order: Order,
    /// Turns a reload from the settings to the policy, the collateral and a web server's chain.
    #[serde(default)]
    pub trust_only: bool,
}

/// What a node is for life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    /// Whose policies it follows.
    pub root: PolicyRoot,
    /// What it does.
    pub role: Role,
}

/// The things that a node can be asked to do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// Make the keys that are missing, with the network off.
    Init {
        /// The onion services that need keys.
        #[serde(rename = "onion_services")]
        services: Vec<String>,
        /// First have the owner choose a passphrase, if there is none.
        passphrase: bool,
    },
    /// Have the owner set or change the passphrase.
    Passphrase,
    /// Run the program. The response comes when it is about to use the network.
    #[default]
    Run,
    /// Take the staged settings, whole or not at all. The response comes when they are in force.
    Reload,
    /// Drain and exit.
    Stop,
    /// Write an offer.
    Offer,
    /// Write a parcel for the successor that made the offer.
    Give,
    /// Open a parcel.
    Take,
    /// Wake a dormant node.
    Promote,
    /// Become dormant, and drain and exit if running.
    Retire,
    /// Write evidence for the tunnel key, which is made if there is none.
    Tunnel {
        /// Whom it is for.
        gateway: TunnelKey,
        /// The node's addresses inside the tunnel.
        addresses: BTreeSet<IpAddr>,
    },
}

impl Order {
    /// Whether its result is evidence, for which the node must wait.
    pub fn needs_quote(&self) -> bool {
        matches!(self, Self::Offer | Self::Give | Self::Tunnel { .. })
    }
}

/// The end of a request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Response {
    /// The request's.
    pub id: String,
    /// Why it was refused, if it was.
    pub error: Option<String>,
    /// The cause is an outage, or a port or address that cannot be had now. The same request may
    /// work later.
    pub may_pass: bool,
    /// The error is [`NeedsRestart`]. Release 0.1.0 does not say.
    #[serde(default)]
    pub needs_restart: bool,
}

/// A running relay's answer to a policy with other `tor_options`.
#[derive(Debug, thiserror::Error)]
#[error("the policy has other tor_options, which the node takes only as it starts")]
pub struct NeedsRestart;

/// The public facts about a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// Where it runs.
    pub platform: PlatformKind,
    /// Its build.
    pub measurement: Measurement,
    /// Its root and role.
    #[serde(flatten)]
    pub setup: Setup,
    /// Whether it has an identity, and may use it.
    pub stage: Stage,
    /// Where the identity comes from.
    pub origin: Option<Origin>,
    /// The identity.
    pub identity: Identity,
    /// The version of the policy that it holds; 0 for none.
    pub policy_version: u64,
    /// Whether its keys are under a passphrase.
    pub has_passphrase: bool,
    /// The tunnel that it has joined.
    pub tunnel: Option<Tunnel>,
    /// Whether its tunnel key has been under older microcode. Release 0.1.0 does not say.
    #[serde(default)]
    pub tunnel_key_is_stale: bool,
    /// How many short-term keys could not go into the last parcel that this process has given.
    #[serde(default)]
    pub stranded_keys: usize,
}
