//! The one sealed record that names a node's whole state.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tunic_attest::crypto::random;
use tunic_attest::{Hex, Origin, Passphrase};
use tunic_protocol::mailbox::Setup;
use tunic_protocol::{Identity, Secret, Stage};
use tunic_trusted_path::ClientKey;

use crate::tunnel;

const FORMAT: u32 = 1;

/// A node's state, apart from the files that this names.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record<Confined> {
    format: u32,
    /// What the node is for life.
    pub setup: Setup,
    /// The FMSPC of the CPU to which the record is sealed, as the host has named it.
    pub(crate) model: Hex<6>,
    /// Whether it has an identity, and may use it.
    pub stage: Stage,
    /// `None` while unborn.
    pub(crate) origin: Option<Origin>,
    /// When the identity was last promoted. Of two copies, the later one is meant to run.
    pub(crate) promoted: Option<u64>,
    /// Its public names.
    pub identity: Identity,
    pub(crate) passphrase: Option<Passphrase>,
    /// The newest policy that the node has accepted.
    pub(crate) policy: Option<Secret>,
    /// The seed of the key that opens the next parcel.
    pub(crate) receive_seed: Secret,
    /// The key by which the firmware knows the node.
    pub(crate) console_seed: Secret,
    /// The secureTCP key, once the node has needed one.
    pub(crate) tunnel_key: Option<tunnel::Key>,
    /// The program's short-term keys. Release 0.1.0 has them among the others.
    #[serde(default)]
    pub confined: Confined,
    /// The key of the encrypted mount.
    pub(crate) data_key: Secret,
    /// Where the program's data is saved, in the encrypted mount.
    pub(crate) data_folder: String,
    /// The folder of the lasting keys, in the encrypted mount. It is written once.
    pub(crate) key_folder: String,
    pub(crate) key_digests: BTreeMap<String, Hex<32>>,
}

impl<Confined: Default + for<'a> Deserialize<'a>> Record<Confined> {
    pub(crate) fn new(setup: Setup, model: Hex<6>) -> Self {
        Self {
            format: FORMAT,
            setup,
            model,
            stage: Stage::Unborn,
            origin: None,
            promoted: None,
            identity: Identity::default(),
            passphrase: None,
            policy: None,
            receive_seed: Secret::random::<32>(),
            console_seed: Secret::random::<32>(),
            tunnel_key: None,
            confined: Confined::default(),
            data_key: Secret::random::<16>(),
            data_folder: new_folder_name("data"),
            key_folder: new_folder_name("keys"),
            key_digests: BTreeMap::new(),
        }
    }

    pub(crate) fn console_key(&self) -> Result<ClientKey> {
        Ok(ClientKey(<[u8; 32]>::try_from(&*self.console_seed)?.into()))
    }

    pub(crate) fn parse(json: &[u8]) -> Result<Self> {
        // serde's own message could quote a secret.
        let record: Self = serde_json::from_slice(json).ok().context("the record is malformed")?;
        ensure!(record.format == FORMAT, "the record has the unknown format {}", record.format);
        Ok(record)
    }
}

/// A name that no interrupted change can have left behind.
pub fn new_folder_name(kind: &str) -> String {
    format!("{kind}-{}", Hex::<8>(random()))
}

#[cfg(test)]
mod tests {
    use tunic_attest::{PolicyRoot, Role};

    use super::*;

    #[test]
    fn a_record_of_another_format_is_not_read() {
        let record =
            Record::<()>::new(Setup { root: PolicyRoot([1; 32]), role: Role::Relay }, Hex([2; 6]));
        let json = serde_json::to_vec(&Record { format: 2, ..record }).unwrap();
        assert!(Record::<()>::parse(&json).err().unwrap().to_string().contains("unknown format 2"));
    }
}
