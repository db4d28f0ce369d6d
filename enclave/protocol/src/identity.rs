//! Who a node is, as its status and its parcels say.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tunic_attest::{Ed25519Key, Hex};

/// Whether a node has an identity, and may use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// It has none yet. None has been shown.
    Unborn,
    /// It may run.
    Active,
    /// A standby, or a node that has handed over. It keeps its keys and does not run.
    Dormant,
}

/// A relay's two names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RelayIdentity {
    /// The digest of its RSA key.
    pub fingerprint: Hex<20>,
    /// Its Ed25519 key.
    pub ed25519: Ed25519Key,
}

/// The public names that a node keeps for life.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// A relay's, a bridge's or an authority's.
    pub relay: Option<RelayIdentity>,
    /// An authority's `v3ident`.
    pub authority: Option<Hex<20>>,
    /// The address of each onion service.
    pub onion_services: BTreeMap<String, String>,
    /// The digest of a web server's public key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_key: Option<Hex<32>>,
}

impl Identity {
    /// Whether this has every name of `earlier`. Only onion services can be added.
    pub fn continues(&self, earlier: &Self) -> bool {
        let kept = |(name, address)| self.onion_services.get(name) == Some(address);
        (self.relay, self.authority) == (earlier.relay, earlier.authority)
            && self.tls_key == earlier.tls_key
            && earlier.onion_services.iter().all(kept)
    }

    /// What the log calls it, if anything.
    pub fn name(&self) -> Option<String> {
        self.relay.map(|relay| relay.fingerprint.to_string().to_uppercase())
    }

    /// The key by which its offers name it, if any.
    pub fn key(&self) -> Option<Ed25519Key> {
        self.relay.map(|relay| relay.ed25519)
    }

    /// Whether it has an address for the service `name`.
    pub fn has_service(&self, name: &str) -> bool {
        self.onion_services.contains_key(name)
    }

    /// Each name in words, for a person.
    pub fn describe(&self) -> Vec<String> {
        let upper = |name, digest: Hex<20>| format!("{name} {}", digest.to_string().to_uppercase());
        let mut lines = Vec::new();
        lines.extend(self.relay.map(|relay| upper("fingerprint", relay.fingerprint)));
        lines.extend(self.authority.map(|v3ident| upper("v3ident", v3ident)));
        lines.extend(self.onion_services.values().map(|address| format!("onion {address}")));
        lines.extend(self.tls_key.map(|digest| format!("TLS key {digest}")));
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The fleet's playbooks are held to the same cases.
    #[test]
    fn an_identity_can_gain_an_onion_service_but_lose_or_change_no_name() {
        let json = include_str!("../../../tests/identities.json");
        let all: serde_json::Value = serde_json::from_str(json).unwrap();
        let cases = all["cases"].as_array().unwrap();
        assert!(!cases.is_empty());
        for case in cases {
            let [earlier, later] = ["earlier", "later"].map(|which| {
                let mut fields = all["base"].as_object().unwrap().clone();
                fields.extend(case[which].as_object().unwrap().clone());
                serde_json::from_value::<Identity>(fields.into()).unwrap()
            });
            assert_eq!(later.continues(&earlier), case["continues"], "{}", case["name"]);
        }
    }
}
