//! What a node needs from the measured program that it serves.

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tunic_attest::{Measurement, NodeEvidence, Policy, Role, Verifier};
use tunic_protocol::{Files, Identity, Secret};

use crate::{DataRules, Vault};

/// The levels of the log, with syslog's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The node stops.
    Error = 3,
    /// The operator should act.
    Warn = 4,
    /// The operator should know.
    Notice = 5,
}

/// A program, and why it could not act on valid settings. That lies with the host, and may pass.
#[derive(Debug, thiserror::Error)]
#[error("the settings are valid, but {0} cannot use them now: {1}")]
pub struct Unavailable(pub &'static str, pub String);

/// The keys that a program has now.
pub struct Keys<Confined> {
    /// Their public names.
    pub identity: Identity,
    /// Those that last for life. They go under the passphrase, and to every successor.
    pub lasting: Files,
    /// The short-term ones.
    pub confined: Confined,
}

/// What a program makes of keys from outside.
pub enum Import {
    /// They join the lasting keys, and leave the identity and its origin alone.
    Addition(Files),
    /// They are the identity of a node that has none.
    Identity {
        /// As the program is to load them.
        keys: Files,
        /// The services among them.
        services: Vec<String>,
    },
}

/// The program in this process. `enclave/node/README.md` has the order of the calls.
///
/// A default suits a program that lacks the feature: short-term keys, data or a public listing.
pub trait Program: Sized {
    /// The name under which policies list it.
    const NAME: &str;
    /// What the node saves of [`Vault::data_folder`].
    const DATA: DataRules = DataRules { lasting: &[], caches: &[], loss: "it has lost nothing" };
    /// Tells the operator which keys stay and which go when the CPU's security version rises.
    const ON_NEW_MICROCODE: &str;

    /// All of the operator's settings, not yet judged.
    type Settings: Clone;
    /// Settings that have passed under one policy.
    type Valid;
    /// Short-term keys. They are in the sealed record, outside any passphrase's lock.
    type Confined: Clone + Default + PartialEq + Serialize + DeserializeOwned;
    /// What a successor gets of those. Its fields become fields of the parcel's state.
    type Handed: Default + Serialize + DeserializeOwned;

    /// Logs a message that the host may read whole.
    fn log(&self, severity: Severity, message: &str);

    /// Reads the settings at once, so that no part of them is ever applied with another's.
    fn read_settings(vault: &Vault<Self>) -> Result<Self::Settings>;
    /// Fails if no settings could pass under `policy`.
    fn check_policy(&self, _: &Vault<Self>, _policy: &Policy) -> Result<()> {
        Ok(())
    }
    /// Judges `settings` under `policy`, and changes nothing.
    fn validate(
        &self,
        vault: &Vault<Self>,
        policy: &Policy,
        settings: &Self::Settings,
        now: u64,
    ) -> Result<Self::Valid>;
    /// Puts settings in force. After an error, the node applies the earlier ones again.
    fn apply(&mut self, vault: &Vault<Self>, valid: &Self::Valid) -> Result<()>;

    /// Called with each verifier that the node puts in force, for a program that judges its peers.
    fn trust(&self, _: &Arc<Verifier>) {}

    /// Takes an identity's keys: the sealed ones, again once they are unlocked, or imported ones.
    fn place_keys(&mut self, vault: &Vault<Self>, keys: &Files) -> Result<()>;
    /// Loads or makes the node's keys and those of `services`, with the network off.
    fn load_keys(
        &mut self,
        vault: &Vault<Self>,
        policy: Option<&Policy>,
        services: &[String],
        now: u64,
    ) -> Result<()>;
    /// The keys to commit. The node refuses any whose identity is not the sealed one.
    fn keys(&mut self, vault: &Vault<Self>) -> Result<Keys<Self::Confined>>;
    /// Judges keys that anyone may have sent, and commits nothing.
    fn import(&self, vault: &Vault<Self>, keys: Files, passphrase: Secret) -> Result<Import>;
    /// Called only while the keys are committed, so that the program may show them.
    fn show_keys(&self) -> Result<()> {
        Ok(())
    }
    /// Called before the program serves and after each poll, with the policy in force.
    fn tend(&mut self, _: &Vault<Self>, _policy: Option<&Policy>, _now: u64) -> Result<()> {
        Ok(())
    }

    /// Gives up the short-term keys, as the microcode is new or a predecessor has sent `handed`.
    fn retire_confined(_: &mut Self::Confined, _handed: Self::Handed) {}
    /// Picks the short-term keys for a successor, and may add to the parcel's `keys`. `build` is the
    /// successor's, if the CPU has vouched for it.
    fn hand_confined(
        &self,
        _: &Self::Confined,
        _build: Option<&Measurement>,
        _keys: &mut Files,
    ) -> Self::Handed {
        Self::Handed::default()
    }
    /// How many keys the last call of that had to leave behind.
    fn stranded_keys(&self) -> usize {
        0
    }

    /// What the evidence says of the keys in use. The node adds its passphrase and its tunnel.
    fn evidence(&self, vault: &Vault<Self>, is_running: bool) -> Result<NodeEvidence>;
    /// The names that a running node's evidence hides. It states them once beside its tunnel, by
    /// which the operator tells the node's offer from a stranger's.
    fn hidden_names(_: &Vault<Self>) -> Option<NodeEvidence> {
        None
    }
    /// Whether a node in `role` is listed in public, so that its evidence may say where it is.
    fn is_listed(_role: Role) -> bool {
        false
    }
    /// Whether a node in `role` must not run while the collateral is damaged.
    fn needs_collateral(_role: Role) -> bool {
        false
    }
}
