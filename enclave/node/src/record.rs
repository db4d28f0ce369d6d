//! The one sealed record that names a node's whole state.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tunic_attest::{Ed25519Key, Hex, Origin, Passphrase};
use tunic_trusted_path::ClientKey;

use crate::confined::Confined;
use crate::mailbox::Setup;
use crate::{Files, Program, Secret, keys};

const FORMAT: u32 = 1;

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_key: Option<Hex<32>>,
}

impl Identity {
    pub(crate) fn of(program: &Program, files: &Files) -> Self {
        let tor = program.keys();
        Self {
            relay: tor.relay.map(|keys| RelayIdentity {
                fingerprint: keys.rsa_identity,
                ed25519: keys.ed25519_identity,
            }),
            authority: tor.voting.map(|keys| keys.identity),
            onion_services: keys::onion_addresses(files),
            tls_key: program.tls_key(),
        }
    }

    /// Whether this has every name of `earlier`. Only onion services can be added.
    pub fn continues(&self, earlier: &Self) -> bool {
        let kept = |(name, address)| self.onion_services.get(name) == Some(address);
        (self.relay, self.authority) == (earlier.relay, earlier.authority)
            && self.tls_key == earlier.tls_key
            && earlier.onion_services.iter().all(kept)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    pub setup: Setup,
    /// The FMSPC of the CPU to which the record is sealed.
    pub model: Hex<6>,
    pub stage: Stage,
    /// `None` while unborn.
    pub origin: Option<Origin>,
    pub identity: Identity,
    pub passphrase: Option<Passphrase>,
    /// The newest policy that the node has accepted.
    pub policy: Option<Secret>,
    /// The seed of the key that opens the next parcel.
    pub receive_seed: Secret,
    /// The key by which the firmware knows the node.
    pub console_seed: Secret,
    /// The secureTCP key, once the node has needed one.
    #[serde(default)]
    pub tunnel_key: Option<crate::tunnel::Key>,
    /// A relay's short-term keys.
    #[serde(default)]
    pub confined: Confined,
    /// The key of the encrypted mount.
    pub data_key: Secret,
    /// Where tor's data directory is saved, in the encrypted mount.
    pub data_folder: String,
    /// The folder of the lasting keys, in the encrypted mount. It is written once.
    pub key_folder: String,
    pub key_digests: BTreeMap<String, Hex<32>>,
}

impl Record {
    pub fn new(setup: Setup, model: Hex<6>) -> Result<Self> {
        Ok(Self {
            format: FORMAT,
            setup,
            model,
            stage: Stage::Unborn,
            origin: None,
            identity: Identity::default(),
            passphrase: None,
            policy: None,
            receive_seed: Secret::random(32)?,
            console_seed: Secret::random(32)?,
            tunnel_key: None,
            confined: Confined::default(),
            data_key: Secret::random(16)?,
            data_folder: new_folder_name("data")?,
            key_folder: new_folder_name("keys")?,
            key_digests: BTreeMap::new(),
        })
    }

    pub fn console_key(&self) -> Result<ClientKey> {
        Ok(ClientKey(<[u8; 32]>::try_from(&*self.console_seed)?.into()))
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        // serde's own message could quote a secret.
        let record: Self = serde_json::from_slice(json).ok().context("the record is malformed")?;
        ensure!(record.format == FORMAT, "the record has the unknown format {}", record.format);
        Ok(record)
    }
}

/// A name that no interrupted change can have left behind.
pub fn new_folder_name(kind: &str) -> Result<String> {
    Ok(format!("{kind}-{}", Hex::<8>(Secret::random(8)?[..].try_into()?)))
}

#[cfg(test)]
mod tests {
    use tunic_attest::Role;

    use super::*;

    #[test]
    fn an_identity_can_gain_an_onion_service_but_lose_or_change_no_name() {
        let earlier = Identity {
            relay: Some(RelayIdentity { fingerprint: Hex([1; 20]), ed25519: Ed25519Key([2; 32]) }),
            authority: Some(Hex([3; 20])),
            onion_services: [("shop".into(), "a.onion".into())].into(),
            tls_key: Some(Hex([4; 32])),
        };
        let continues = |change: fn(&mut Identity)| {
            let mut later = earlier.clone();
            change(&mut later);
            later.continues(&earlier)
        };
        assert!(continues(|it| it.onion_services.extend([("blog".into(), "b.onion".into())])));
        assert!(!continues(|it| it.onion_services.extend([("shop".into(), "b.onion".into())])));
        assert!(!continues(|it| it.onion_services.clear()));
        assert!(!continues(|it| it.relay = None));
        assert!(!continues(|it| it.authority = Some(Hex([0; 20]))));
        assert!(!continues(|it| it.tls_key = Some(Hex([0; 32]))));
    }

    #[test]
    fn a_record_of_another_format_is_not_read() {
        let record = Record::new(
            Setup { root: tunic_attest::PolicyRoot([1; 32]), role: Role::Relay },
            Hex([2; 6]),
        );
        let json = serde_json::to_vec(&Record { format: 2, ..record.unwrap() }).unwrap();
        assert!(Record::parse(&json).err().unwrap().to_string().contains("unknown format 2"));
    }
}
