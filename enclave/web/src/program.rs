//! The web server as a node's [`Program`].

use anyhow::{Context, Result, ensure};
use tunic_attest::{NodeEvidence, Policy};
use tunic_node::{Import, Keys, Program, Severity, files};
use tunic_protocol::{Files, Secret};
use tunic_web_certificates::sealed;
use tunic_web_settings::paths;
use tunic_web_settings::tls;

use crate::{Server, log};

type Vault = tunic_node::Vault<WebProgram>;

/// The node's hold on the server, which it shares with the handshakes.
pub struct WebProgram(pub &'static Server);

impl WebProgram {
    fn load_key(&self, vault: &Vault) -> Result<()> {
        self.0.use_key(&sealed::load(vault)?)
    }
}

fn staged_settings(vault: &Vault) -> Result<Option<Secret>> {
    files::read(&vault.folder.join(paths::WEB_SETTINGS), files::SMALL)
}

impl Program for WebProgram {
    const NAME: &str = tls::PROGRAM;
    const ON_NEW_MICROCODE: &str = sealed::ON_NEW_MICROCODE;

    type Settings = Secret;
    type Valid = Secret;
    type Confined = ();
    type Handed = ();

    fn log(&self, severity: Severity, message: &str) {
        log::write(severity, message);
    }

    fn read_settings(vault: &Vault) -> Result<Secret> {
        staged_settings(vault)?.context("there is no web.toml")
    }

    /// The settings do not depend on the policy, and the server judges them as it takes them.
    fn validate(&self, _: &Vault, _: &Policy, settings: &Secret, _: u64) -> Result<Secret> {
        Ok(settings.clone())
    }

    fn apply(&mut self, vault: &Vault, settings: &Secret) -> Result<()> {
        self.load_key(vault).and_then(|()| self.0.configure(settings))
    }

    fn place_keys(&mut self, vault: &Vault, keys: &Files) -> Result<()> {
        sealed::place(vault, keys)
    }

    fn load_keys(
        &mut self,
        vault: &Vault,
        _: Option<&Policy>,
        services: &[String],
        _: u64,
    ) -> Result<()> {
        ensure!(services.is_empty(), "a web node has one key, and none for each service");
        self.load_key(vault)?;
        staged_settings(vault)?.map_or(Ok(()), |settings| self.0.configure(&settings))
    }

    fn keys(&mut self, vault: &Vault) -> Result<Keys<()>> {
        sealed::keys(vault, self.0.key_digest())
    }

    fn import(&self, _: &Vault, _: Files, _: Secret) -> Result<Import> {
        sealed::import()
    }

    fn show_keys(&self) -> Result<()> {
        self.0.certify()
    }

    fn evidence(&self, _: &Vault, _: bool) -> Result<NodeEvidence> {
        Ok(NodeEvidence { tls_key: self.0.key_digest(), ..NodeEvidence::default() })
    }
}

#[cfg(test)]
mod tests {
    use tunic_attest::platform::Simulated;
    use tunic_attest::{Measurement, PolicyRoot, Role};
    use tunic_protocol::mailbox::Setup;
    use tunic_protocol::{PlatformKind, Stage, layout};
    use tunic_simulation::Vendor;

    use super::*;

    #[test]
    fn only_a_node_without_an_identity_makes_a_tls_key() {
        let folder = tempfile::tempdir().unwrap();
        files::make_folder(&folder.path().join(layout::SEALED)).unwrap();
        let cpu = Vendor::generate(1_800_000_000).new_cpu(0, Vendor::CURRENT_LEVEL);
        let platform = std::sync::Arc::new(Simulated::new(cpu, Measurement([7; 32])));
        let setup = Some(Setup { root: PolicyRoot([1; 32]), role: Role::Web });
        let (mut vault, _) =
            Vault::open(folder.path(), PlatformKind::Native, platform, setup).unwrap();
        let program = WebProgram(Box::leak(Box::new(Server::new(folder.path()))));
        program.load_key(&vault).unwrap();
        for stage in [Stage::Active, Stage::Dormant] {
            vault.update(|record| record.stage = stage).unwrap();
            let error = program.load_key(&vault).unwrap_err();
            assert_eq!(error.to_string(), "the sealed record names no TLS key");
        }
    }
}
