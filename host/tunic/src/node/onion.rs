//! Keeps an onion service from turning public, or from changing its address, by omission.
//!
//! The enclave refuses a service that its sealed keys mark as private. The host also knows what
//! those keys cannot say: clients that no running enclave has seen, those of a build without the
//! mark, and that a copy of the keys may be older than the clients.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tunic_common::{files, say, text};
use tunic_protocol::Stage;
use tunic_protocol::mailbox::Status;
use tunic_torrc::staged;

use super::folder::Folder;
use crate::Refused;
use crate::torrc::{CLIENTS, PUBLIC, Service};

const PRIVATE: &str = "private-services.json";

pub type Services = BTreeMap<String, Service>;

/// Why a service needs either clients or the operator's word that it is public.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    HadClients,
    /// It came in a parcel, and its original may have gained clients since.
    Copied,
}

pub type Private = BTreeMap<String, Reason>;

/// Fails if one of the `private` services would be public.
pub fn require_private(services: &Services, private: &Private) -> Result<()> {
    for (name, Service { folder, clients, is_declared_public }) in services {
        let why = match private.get(name).filter(|_| clients.is_empty() && !is_declared_public) {
            None => continue,
            Some(Reason::HadClients) => "is private",
            Some(Reason::Copied) => "is a copy, whose original may be private",
        };
        let message = format!(
            "the onion service {name} {why}, and there is no client's key in {}; put the keys \
             there, or open the service to everyone by making the file {}",
            folder.join(CLIENTS).display(),
            folder.join(PUBLIC).display()
        );
        // A folder that is missing altogether may be on a disk that is yet to be mounted.
        ensure!(folder.exists(), message);
        bail!(Refused(message));
    }
    Ok(())
}

/// Fails if a successor would serve someone whom its predecessor turns away. Its folders may date
/// from before a client was revoked, or from before there was any.
pub fn require_no_wider(successor: &Services, predecessor: &Services) -> Result<()> {
    for (name, old) in predecessor.iter().filter(|(_, old)| !old.clients.is_empty()) {
        let Some(new) = successor.get(name) else { continue };
        let mut unknown = new.clients.iter().filter(|it| !old.clients.values().any(|k| k == it.1));
        let extra = match unknown.next() {
            Some((file, _)) => new.folder.join(CLIENTS).join(file),
            None if new.is_declared_public => new.folder.join(PUBLIC),
            None => continue,
        };
        bail!(Refused(format!(
            "{} would open the onion service {name} to someone whom OLD turns away; make that \
             folder like {}",
            extra.display(),
            old.folder.display()
        )));
    }
    Ok(())
}

/// Fails if a service that has no keys stands where one of those `held` is left out.
pub fn require_same_addresses(services: &Services, held: &[&str]) -> Result<()> {
    let new = services.keys().find(|name| !held.contains(&name.as_str()));
    let unnamed = held.iter().find(|name| !services.contains_key(**name));
    let Some((new, unnamed)) = new.zip(unnamed) else { return Ok(()) };
    bail!(Refused(format!(
        "no HiddenServiceDir names the onion service {unnamed}, and {new} would get a new address. \
         To keep the address, end that HiddenServiceDir in {unnamed}. For a new one, run `tunic \
         init` on the stopped node"
    )))
}

impl Folder {
    /// Fails unless this node may serve `services`.
    pub(super) fn check_services(&self, services: &Services) -> Result<()> {
        let addresses = self.status().map(|it| it.identity.onion_services).unwrap_or_default();
        require_private(services, &self.private_services()?)?;
        require_same_addresses(services, &addresses.keys().map(String::as_str).collect::<Vec<_>>())
    }

    pub(super) fn stage_services(&self, services: &Services) -> Result<()> {
        // The list that is about to be replaced may be the only witness.
        self.set_private_services(&self.private_services()?)?;
        let addresses = self.status().map(|it| it.identity.onion_services).unwrap_or_default();
        for name in services.keys().filter(|name| !addresses.contains_key(*name)) {
            say!("tunic: the onion service {name} is new; `tunic init` shows its address");
        }
        let clients: BTreeMap<_, _> = services.iter().map(|(n, it)| (n, &it.clients)).collect();
        let public = services.iter().filter(|(_, it)| it.is_declared_public).map(|(name, _)| name);
        self.stage(staged::AUTHORIZED_CLIENTS, &serde_json::to_vec(&clients)?)?;
        self.stage(staged::PUBLIC_SERVICES, &serde_json::to_vec(&public.collect::<Vec<_>>())?)
    }

    /// Notes which services are private, now that the staged ones are in force.
    pub(super) fn confirm_services(&self) -> Result<()> {
        let public: Vec<String> = self.read_list(staged::PUBLIC_SERVICES)?;
        let mut private = self.private_services()?;
        private.retain(|name, _| !public.contains(name));
        self.set_private_services(&private)
    }

    pub(super) fn private_services(&self) -> Result<Private> {
        let mut private: Private = self.read_list(PRIVATE)?;
        let staged: BTreeMap<String, BTreeMap<String, String>> =
            self.read_list(staged::AUTHORIZED_CLIENTS)?;
        let with_clients = staged.into_iter().filter(|(_, clients)| !clients.is_empty());
        private.extend(with_clients.map(|(name, _)| (name, Reason::HadClients)));
        Ok(private)
    }

    pub(super) fn set_private_services(&self, private: &Private) -> Result<()> {
        if *private == self.read_list(PRIVATE)? {
            return Ok(());
        }
        files::write(&self.path(PRIVATE), serde_json::to_string_pretty(private)? + "\n")
    }

    /// Adds to the private services. One that is known keeps its reason.
    pub(super) fn add_private_services(&self, mut more: Private) -> Result<()> {
        more.extend(self.private_services()?);
        self.set_private_services(&more)
    }

    /// Notes that the services in `status` have come in a parcel.
    pub(super) fn note_copied_services(&self, status: &Status) -> Result<()> {
        let names = status.identity.onion_services.keys();
        self.add_private_services(names.map(|name| (name.clone(), Reason::Copied)).collect())
    }

    fn read_list<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let path = self.path(name);
        if !path.try_exists()? {
            return Ok(T::default());
        }
        let json = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        text::parse_json(&json).with_context(|| format!("{} is damaged; delete it", path.display()))
    }
}

/// Says in good time what the services of a dormant node will need.
pub fn explain_copy(status: &Status) {
    if status.stage == Stage::Dormant && !status.identity.onion_services.is_empty() {
        say!(
            "tunic: when you promote this copy, give each HiddenServiceDir the {CLIENTS} of that \
             day or, if the service is still public, a file {PUBLIC}"
        );
    }
}

/// Those of `services` that have clients.
pub fn with_clients(services: &Services) -> Private {
    let private = services.iter().filter(|(_, service)| !service.clients.is_empty());
    private.map(|(name, _)| (name.clone(), Reason::HadClients)).collect()
}
