//! What a node is for. Evidence states it, policies name it, and it decides what a torrc may set.

use std::str::FromStr;

use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

/// What a node is for. It is fixed at birth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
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
    /// A web server.
    Web,
    /// The TLS of a server that runs outside.
    Tls,
}

impl Role {
    /// The program that has this role, by the name under which a policy lists it.
    pub const fn program(self) -> &'static str {
        match self {
            Self::Relay | Self::Bridge | Self::Authority | Self::Onion | Self::Client => "tor",
            Self::Web => "web",
            Self::Tls => "tls",
        }
    }
}

/// A word that names no [`Role`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a role; use relay, exit, bridge, authority, onion, client, web or tls")]
pub struct UnknownRole;

impl FromStr for Role {
    type Err = UnknownRole;

    fn from_str(word: &str) -> Result<Self, UnknownRole> {
        let name = StrDeserializer::<Error>::new(if word == "exit" { "relay" } else { word });
        Self::deserialize(name).map_err(|_| UnknownRole)
    }
}
