//! tor as a node's [`Program`].
//!
//! A relay's process runs under one set of `tor_options` for life. So no circuit or onion descriptor
//! from one set is there under another, and tor checks each cached consensus anew.

mod access;
mod calls;
mod confined;
mod keys;
mod settings;

use std::cell::Cell;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use tunic_attest::{KeyLabel, LinkKey, Measurement, NodeEvidence, Policy, Role, Verifier};
use tunic_node::{DataRules, Import, Keys, Program, Severity, Unavailable, files};
use tunic_protocol::mailbox::NeedsRestart;
use tunic_protocol::{Files, Identity, RelayIdentity, Secret, Stage};
use tunic_torrc::MAX_SHOWN;
use tunic_torrc::keys::{ENCRYPTED_MASTER_KEY, MASTER_KEY, NTOR_KEY, ONION_SECRET_KEY};

pub use calls::{Tor, TorKeys};
use confined::{Confined, Handed};
use settings::{Settings, Valid};

type Vault = tunic_node::Vault<TorProgram>;

pub struct TorProgram {
    tor: Box<dyn Tor>,
    /// The short-term keys as tor has them. The record's follow with each commit.
    pub confined: Confined,
    /// Whether tor has been given those. That settles its options for good.
    is_confined: bool,
    stranded_keys: Cell<usize>,
    /// Signs TLS sessions for a node that has no identity on its links.
    pub link_key: LinkKey,
}

impl TorProgram {
    pub fn new(tor: Box<dyn Tor>) -> Self {
        let (stranded_keys, link_key) = (Cell::new(0), LinkKey::generate());
        Self { tor, confined: Confined::default(), is_confined: false, stranded_keys, link_key }
    }

    /// To be called before tor gets any options. The first call gives tor the short-term keys that
    /// may serve under `label`, and it makes the rest.
    fn confine(&mut self, vault: &Vault, label: KeyLabel) -> Result<()> {
        if !self.is_confined && matches!(vault.role(), Role::Relay | Role::Bridge | Role::Authority)
        {
            self.confined.relabel(label);
            files::write_all(&vault.work_folder(), &self.confined.files())?;
            self.is_confined = true;
        }
        Ok(())
    }

    /// The label of the keys that tor has.
    fn label_in_use(&self) -> Option<&KeyLabel> {
        self.confined.label().filter(|_| self.is_confined)
    }
}

fn new_label(vault: &Vault, policy: Option<&Policy>, now: u64) -> Result<KeyLabel> {
    Ok(KeyLabel::new(policy, vault.platform.report()?.measurement, now))
}

impl Program for TorProgram {
    const NAME: &str = tunic_torrc::PROGRAM;
    // tor obeys other files there too, such as an authority's `approved-routers`.
    const DATA: DataRules = DataRules {
        lasting: &["state", "key-pinning-journal", "router-stability", "sr-state"],
        caches: &[("", "cached-"), ("stats/", "")],
        loss: "it picks new guards, and its accounting starts from zero",
    };
    const ON_NEW_MICROCODE: &str =
        "The identity is kept; the data, onion and signing keys are replaced.";

    type Settings = Settings;
    type Valid = Valid;
    type Confined = Confined;
    type Handed = Handed;

    fn log(&self, severity: Severity, message: &str) {
        self.tor.log(severity, message);
    }

    fn read_settings(vault: &Vault) -> Result<Settings> {
        Settings::read(vault)
    }

    fn check_policy(&self, vault: &Vault, policy: &Policy) -> Result<()> {
        settings::judged(vault, &*self.tor, policy, b"").map(drop)
    }

    /// First by the table, and then by tor's own checks.
    fn validate(&self, vault: &Vault, policy: &Policy, new: &Settings, now: u64) -> Result<Valid> {
        let label = new_label(vault, Some(policy), now)?;
        ensure!(self.label_in_use().is_none_or(|held| held.options == label.options), NeedsRestart);
        let effective = settings::judged(vault, &*self.tor, policy, &new.torrc)?;
        // tor would take this at a reload, and then not start again.
        let has_family_key = vault.keys().keys().any(|name| keys::is_family_key(name));
        let fix = "FamilyId needs its key; bring it in with `tunic import --family-key`";
        ensure!(has_family_key || !effective.text.contains("\nFamilyId "), fix);
        new.access.supply(&vault.folder, &vault.data_folder(), &effective.onion_services)?;
        let verdict = self.tor.validate(&effective.text);
        verdict.map_err(|cause| anyhow!("tor refuses the configuration: {cause}"))?;
        for notice in effective.notices.iter().take(MAX_SHOWN) {
            self.log(Severity::Notice, &notice.to_string());
        }
        new.access.validate(&vault.folder, &effective.onion_services)?;
        Ok(Valid { effective, access: new.access.clone(), label })
    }

    fn apply(&mut self, vault: &Vault, Valid { effective, access, label }: &Valid) -> Result<()> {
        self.confine(vault, label.clone())?;
        access.supply(&vault.folder, &vault.data_folder(), &effective.onion_services)?;
        access.place(&vault.folder, &effective.onion_services)?;
        self.tor.configure(&effective.text).map_err(|cause| {
            let cause = cause.trim_start_matches("Failed to parse/validate config: ");
            Unavailable(Self::NAME, cause.into())
        })?;
        access.mark(&vault.folder, &effective.onion_services)
    }

    fn trust(&self, verifier: &Arc<Verifier>) {
        self.tor.trust(verifier);
    }

    /// No short-term key from elsewhere reaches tor's folder, where it would pass for one that tor
    /// has made.
    fn place_keys(&mut self, vault: &Vault, identity: &Files) -> Result<()> {
        self.confined = vault.record().confined.clone();
        self.confined.retire_unlabelled(identity);
        let work = vault.work_folder();
        ["keys", "onion"].iter().try_for_each(|name| files::make_folder(&work.join(name)))?;
        files::write_all(&work, &keys::lasting(identity))
    }

    fn load_keys(
        &mut self,
        vault: &Vault,
        policy: Option<&Policy>,
        services: &[String],
        now: u64,
    ) -> Result<()> {
        let fits = services.is_empty() || vault.role() == Role::Onion;
        ensure!(fits, "only a node in the onion role has onion services");
        self.confine(vault, new_label(vault, policy, now)?)?;
        let loaded = self.tor.configure(&settings::offline(vault, services)?);
        loaded.map_err(|cause| anyhow!("tor cannot load the keys: {cause}"))
    }

    fn keys(&mut self, vault: &Vault) -> Result<Keys<Confined>> {
        let (all, public) = (keys::collect(&vault.work_folder())?, self.tor.keys());
        let address = |(service, file): (&str, &Secret)| {
            (service.into(), String::from_utf8_lossy(file).trim().into())
        };
        let identity = Identity {
            relay: public.relay.map(|keys| RelayIdentity {
                fingerprint: keys.rsa_identity,
                ed25519: keys.ed25519_identity,
            }),
            authority: public.voting.map(|keys| keys.identity),
            onion_services: keys::of_services(&all, "hostname").into_iter().map(address).collect(),
            ..Identity::default()
        };
        self.confined.observe(keys::short_term(&all));
        Ok(Keys { identity, lasting: keys::lasting(&all), confined: self.confined.clone() })
    }

    fn import(&self, vault: &Vault, mut keys: Files, passphrase: Secret) -> Result<Import> {
        // A family key only says who runs a relay.
        if keys.keys().all(|name| keys::is_family_key(name)) {
            let is_relay = vault.record().identity.relay.is_some();
            ensure!(is_relay, "a family key needs a relay with an identity");
            return Ok(Import::Addition(keys));
        }
        ensure!(
            vault.record().stage == Stage::Unborn,
            "this node has an identity already, and only family keys can be added; use a new folder"
        );
        if let Some(encrypted) = keys.remove(ENCRYPTED_MASTER_KEY) {
            let [locked, open] = ["locked", "unlocked"].map(|name| vault.work_folder().join(name));
            files::write(&locked, &encrypted)?;
            let is_open = self.tor.unlock_master_key(&locked, &passphrase, &open);
            ensure!(is_open, "the passphrase does not open the master key");
            keys.extend(files::read(&open, files::SMALL)?.map(|key| (MASTER_KEY.into(), key)));
        }
        let role = vault.role();
        let fits = keys::may_be_imported(&keys, role);
        ensure!(fits, "these keys do not make an identity for the {role} role");
        let services = keys::of_services(&keys, ONION_SECRET_KEY).into_keys().map(Into::into);
        Ok(Import::Identity { services: services.collect(), keys })
    }

    /// Replaces the onion key if the policy's builds are no longer those of its label, and has tor
    /// answer to the retired keys.
    fn tend(&mut self, vault: &Vault, policy: Option<&Policy>, now: u64) -> Result<()> {
        let Some(held) = self.label_in_use() else { return Ok(()) };
        let label = KeyLabel { options: held.options, ..new_label(vault, policy, now)? };
        if label.builds != held.builds {
            self.confined.observe(keys::short_term(&keys::collect(&vault.work_folder())?));
            ensure!(self.tor.rotate_onion_key(), "tor cannot make a new onion key");
            self.confined.relabel(label);
            let message = "The accepted builds have changed, and so has the onion key.";
            self.log(Severity::Notice, message);
        }
        self.tor.serve_retired_keys(&self.confined.serve(now, self.tor.onion_key_grace_period()));
        Ok(())
    }

    fn retire_confined(confined: &mut Confined, handed: Handed) {
        confined.retire_current();
        confined.retire(handed.onion_keys);
    }

    fn hand_confined(&self, own: &Confined, to: Option<&Measurement>, keys: &mut Files) -> Handed {
        let (onion_keys, withheld) = own.split_for(to);
        self.stranded_keys.set(withheld.len());
        // Where release 0.1.0 has put its key, and looks for it after a rollback.
        let unlabelled = onion_keys.iter().rfind(|key| key.label.is_none());
        keys.extend(unlabelled.map(|key| (NTOR_KEY.into(), key.file.clone())));
        Handed { onion_keys }
    }

    fn stranded_keys(&self) -> usize {
        self.stranded_keys.get()
    }

    fn evidence(&self, vault: &Vault, is_running: bool) -> Result<NodeEvidence> {
        let (TorKeys { relay, voting }, is_listed) =
            (self.tor.keys(), Self::is_listed(vault.role()));
        let label = self.confined.label().cloned();
        // A running service shows its evidence to its guards, who must not learn its address.
        let names = Self::hidden_names(vault).filter(|_| !is_running);
        Ok(NodeEvidence {
            relay,
            key_label: relay.map(|_| label.context("the keys have no label")).transpose()?,
            voting,
            pir: is_listed,
            link_key: (!is_listed).then(|| self.link_key.public()),
            ..names.unwrap_or_default()
        })
    }

    fn hidden_names(vault: &Vault) -> Option<NodeEvidence> {
        let onion_addresses = vault.record().identity.onion_services.values().cloned().collect();
        (vault.role() == Role::Onion)
            .then(|| NodeEvidence { onion_addresses, ..Default::default() })
    }

    fn is_listed(role: Role) -> bool {
        matches!(role, Role::Relay | Role::Authority)
    }

    /// Without any, a client looks onion services up in plain.
    fn needs_collateral(role: Role) -> bool {
        role == Role::Client
    }
}

#[cfg(test)]
mod tests;
