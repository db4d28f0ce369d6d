//! What an enclave says about its end of a secureTCP tunnel.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::Origin;

/// A WireGuard public key, written in base64 as `wg` writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{}", STANDARD.encode(_0))]
pub struct TunnelKey(pub [u8; 32]);

/// Text that is not a [`TunnelKey`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected the 44 characters that `wg show INTERFACE public-key` prints")]
pub struct TunnelKeyError;

/// The two ends of a tunnel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tunnel {
    /// The enclave's key.
    pub key: TunnelKey,
    /// The only peer that it talks to, which sees every header.
    pub gateway: TunnelKey,
    /// Where the enclave's key has been. It is born inside even if the identity was imported.
    pub origin: Origin,
    /// The enclave's addresses inside. Empty in the evidence of a node that hides where it is.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub addresses: BTreeSet<IpAddr>,
}

impl FromStr for TunnelKey {
    type Err = TunnelKeyError;

    fn from_str(text: &str) -> Result<Self, TunnelKeyError> {
        let bytes = STANDARD.decode(text.trim()).map_err(|_| TunnelKeyError)?;
        bytes.try_into().map(Self).map_err(|_| TunnelKeyError)
    }
}

crate::bytes::serde_as_text!(TunnelKey);
