//! The measured program that a node serves: tor, or the web server.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use tunic_attest::{Hex, Role, SignedPolicy, tls};

use crate::access::Access;
use crate::files::{self, Secret};
use crate::vault::Vault;
use crate::{PROGRAM, Severity, Stage, Tor, TorKeys, inputs, keys, layout};

/// What a node needs from the web server in this process.
pub trait WebServer: Send {
    /// Logs a message that the host may read whole.
    fn log(&self, severity: Severity, message: &str);
    /// Makes a TLS key.
    fn new_key(&self) -> Result<Secret>;
    /// Takes the key, and shows it to nobody yet.
    fn use_key(&self, key: &[u8]) -> Result<()>;
    /// The digest of that key's public half.
    fn key_digest(&self) -> Option<Hex<32>>;
    /// Applies a `web.toml`. After an error the previous one is still in force.
    fn configure(&self, settings: &[u8]) -> Result<()>;
    /// Shows the key, which is sealed by now: asks for a certificate, and takes the host's chain.
    fn certify(&self) -> Result<()>;
}

/// The program in this process.
pub enum Program {
    /// Serves every role but `web`.
    Tor(Box<dyn Tor>),
    /// Serves the role `web`.
    Web(Box<dyn WebServer>),
}

/// The operator's settings, not yet judged. No part of them is ever applied with another's.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// The torrc or `web.toml`.
    text: Vec<u8>,
    access: Access,
}

/// Settings that have passed under one policy.
#[derive(Default)]
pub(crate) struct Valid {
    pub settings: Settings,
    /// The text that tor gets, and the services in it.
    torrc: String,
    onion_services: Vec<String>,
}

/// The program, and why it could not act on valid settings. That lies with the host, and may pass.
#[derive(Debug)]
pub(crate) struct Unavailable(pub &'static str, pub String);

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.1.trim_start_matches("Failed to parse/validate config: ");
        write!(f, "the settings are valid, but {} cannot use them now: {cause}", self.0)
    }
}

impl std::error::Error for Unavailable {}

impl Program {
    /// The name under which policies list it.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Tor(_) => PROGRAM,
            Self::Web(_) => tls::PROGRAM,
        }
    }

    /// Evidence names the program by the role, so no program may take another's role.
    pub(crate) fn require_serves(&self, role: Role) -> Result<()> {
        let (needed, name) = (role.program(), self.name());
        ensure!(needed == name, "the {role} role needs the {needed} image, and this is {name}'s");
        Ok(())
    }

    pub(crate) fn log(&self, severity: Severity, message: &str) {
        match self {
            Self::Tor(tor) => tor.log(severity, message),
            Self::Web(web) => web.log(severity, message),
        }
    }

    pub(crate) fn tor(&self) -> Option<&dyn Tor> {
        match self {
            Self::Tor(tor) => Some(&**tor),
            Self::Web(_) => None,
        }
    }

    fn web(&self) -> Option<&dyn WebServer> {
        match self {
            Self::Tor(_) => None,
            Self::Web(web) => Some(&**web),
        }
    }

    pub(crate) fn keys(&self) -> TorKeys {
        self.tor().map(Tor::keys).unwrap_or_default()
    }

    pub(crate) fn tls_key(&self) -> Option<Hex<32>> {
        self.web()?.key_digest()
    }

    /// Reads all of the operator's settings at once.
    pub(crate) fn settings(&self, vault: &Vault) -> Result<Settings> {
        let text = match self {
            Self::Tor(_) => inputs::torrc(&vault.folder)?,
            Self::Web(_) => web_settings(vault)?.context("there is no web.toml")?.to_vec(),
        };
        Ok(Settings { text, access: Access::read(&vault.folder)? })
    }

    /// Judges `settings` under `policy`, and changes nothing. A web server's do not depend on the
    /// policy, and it judges them as it takes them.
    pub(crate) fn validate(
        &self,
        vault: &Vault,
        policy: &SignedPolicy,
        settings: &Settings,
    ) -> Result<Valid> {
        let mut valid = Valid { settings: settings.clone(), ..Valid::default() };
        if let Self::Tor(tor) = self {
            let effective = inputs::validate(vault, &**tor, policy, &settings.text)?;
            settings.access.validate(&vault.folder, &effective.onion_services)?;
            (valid.torrc, valid.onion_services) = (effective.text, effective.onion_services);
        }
        Ok(valid)
    }

    /// After an error, the settings that were in force must be applied again.
    pub(crate) fn apply(&self, vault: &Vault, valid: &Valid) -> Result<()> {
        let Valid { settings: Settings { text, access }, torrc, onion_services } = valid;
        match self {
            Self::Tor(tor) => {
                files::make_folder(&vault.data_folder())?;
                access.place(&vault.folder, onion_services)?;
                tor.configure(torrc).map_err(|error| Unavailable(self.name(), error))?;
                access.mark(&vault.folder, onion_services)
            }
            Self::Web(web) => load_tls_key(vault, &**web).and_then(|()| web.configure(text)),
        }
    }

    /// Loads or makes the node's keys and those of `onion_services`, with the network off.
    pub(crate) fn load_keys(&self, vault: &Vault, onion_services: &[String]) -> Result<()> {
        match self {
            Self::Tor(tor) => inputs::configure_offline(vault, &**tor, onion_services),
            Self::Web(web) => {
                load_tls_key(vault, &**web)?;
                web_settings(vault)?.map_or(Ok(()), |settings| web.configure(&settings))
            }
        }
    }

    /// To be called only while the keys are committed.
    pub(crate) fn certify(&self) -> Result<()> {
        self.web().map_or(Ok(()), WebServer::certify)
    }
}

fn web_settings(vault: &Vault) -> Result<Option<Secret>> {
    files::read(&vault.folder.join(layout::WEB_SETTINGS), files::SMALL)
}

/// Only a node without an identity makes a key.
fn load_tls_key(vault: &Vault, web: &dyn WebServer) -> Result<()> {
    let key = match vault.keys().get(keys::TLS_KEY) {
        Some(key) => key.clone(),
        None if vault.record().stage == Stage::Unborn => {
            let key = web.new_key()?;
            files::write(&vault.folder.join(layout::WORK).join(keys::TLS_KEY), &key)?;
            key
        }
        None => bail!("the sealed record names no TLS key"),
    };
    web.use_key(&key)
}

#[cfg(test)]
mod tests {
    use tunic_attest::platform::Simulated;
    use tunic_simulation::Vendor;

    use super::*;
    use crate::mailbox::Setup;
    use crate::platform::PlatformKind;

    /// It makes a key whenever it is asked to.
    struct Willing;

    impl WebServer for Willing {
        fn log(&self, _: Severity, _: &str) {}
        fn new_key(&self) -> Result<Secret> {
            Ok(Secret::default())
        }
        fn use_key(&self, _: &[u8]) -> Result<()> {
            Ok(())
        }
        fn key_digest(&self) -> Option<Hex<32>> {
            unreachable!()
        }
        fn configure(&self, _: &[u8]) -> Result<()> {
            unreachable!()
        }
        fn certify(&self) -> Result<()> {
            unreachable!()
        }
    }

    #[test]
    fn only_a_node_without_an_identity_makes_a_tls_key() {
        let folder = tempfile::tempdir().unwrap();
        files::make_folder(&folder.path().join(layout::SEALED)).unwrap();
        let cpu = Vendor::generate(1_800_000_000).new_cpu(0, Vendor::CURRENT_LEVEL);
        let platform = std::sync::Arc::new(Simulated::new(cpu, tunic_attest::Measurement([7; 32])));
        let setup = Some(Setup { root: tunic_attest::PolicyRoot([1; 32]), role: Role::Web });
        let (mut vault, _) =
            Vault::open(folder.path(), PlatformKind::Native, platform, setup).unwrap();
        load_tls_key(&vault, &Willing).unwrap();
        for stage in [Stage::Active, Stage::Dormant] {
            vault.update(|record| record.stage = stage).unwrap();
            let error = load_tls_key(&vault, &Willing).unwrap_err();
            assert_eq!(error.to_string(), "the sealed record names no TLS key");
        }
    }
}
