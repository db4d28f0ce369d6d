//! Ties a client's evidence to one TLS session. A relay needs none of this: tor's handshake
//! already ties the session to its signing key.

use crate::Ed25519Key;
use crate::crypto::SigningKey;

const LABEL: &[u8] = b"tunic client link 1\0";

/// The key that an attested client names in its claims.
pub struct LinkKey(SigningKey);

impl LinkKey {
    /// Makes a fresh key.
    pub fn generate() -> Self {
        Self(SigningKey::generate())
    }

    /// The value for [`NodeEvidence::link_key`](crate::NodeEvidence::link_key).
    pub fn public(&self) -> Ed25519Key {
        self.0.public()
    }

    /// Signs a session's TLS exporter value.
    pub fn sign(&self, exporter: &[u8; 32]) -> [u8; 64] {
        self.0.sign(&[LABEL, exporter].concat())
    }
}

pub(crate) fn signs_session(key: &Ed25519Key, exporter: &[u8; 32], signature: &[u8; 64]) -> bool {
    key.has_signed(&[LABEL, exporter].concat(), signature)
}
