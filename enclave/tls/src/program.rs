//! The keeper of the key as a node's [`Program`].

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use openssl::bn::BigNum;
use openssl::ec::EcKey;
use openssl::pkey::PKey;
use ring::hmac;
use tunic_attest::{Evidence, Hex, NodeEvidence, Policy};
use tunic_node::{Import, Keys, Program, Severity, files};
use tunic_protocol::{Files, Secret};
use tunic_tls::Keeper;
use tunic_tls_settings::{BUNDLE, MARK, PLACEHOLDER, PROGRAM, names};
use tunic_web_certificates::certificate::Key;
use tunic_web_certificates::chain::Chain;
use tunic_web_certificates::{Holder, sealed};
use tunic_web_settings::{paths, tls};

use crate::{log, now};

/// Seconds between two writes of the metrics.
const METRICS_INTERVAL: u64 = 10;

type Vault = tunic_node::Vault<TlsProgram>;

pub struct TlsProgram {
    loaded: Option<Loaded>,
    /// Empty until there are settings.
    names: Vec<String>,
    holder: RefCell<Holder>,
    metrics: RefCell<String>,
    measured_at: Cell<u64>,
}

struct Loaded {
    key: Key,
    placeholder: Vec<u8>,
    keeper: Arc<Keeper>,
}

/// What a server takes for its key. The token is a one-way function of the real key, so every
/// successor and standby admits the same servers.
fn placeholder(key: &Key, pkcs8: &[u8]) -> Result<Vec<u8>> {
    let token = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, pkcs8), b"tunic tls token 1");
    let number = BigNum::from_slice(&[MARK, &token.as_ref()[MARK.len()..]].concat())?;
    let real = key.ec_key()?;
    let placeholder = EcKey::from_private_components(real.group(), &number, real.public_key())?;
    Ok(PKey::from_ec_key(placeholder)?.private_key_to_pem_pkcs8()?)
}

fn staged_settings(vault: &Vault) -> Result<Option<Secret>> {
    files::read(&vault.folder.join(paths::WEB_SETTINGS), files::SMALL)
}

fn der(chain: Option<&Chain>) -> Result<Vec<Vec<u8>>> {
    chain.into_iter().flat_map(Chain::certificates).map(|it| Ok(it.to_der()?)).collect()
}

impl TlsProgram {
    pub fn new(folder: &Path) -> Self {
        let (names, metrics, measured_at) = Default::default();
        Self { loaded: None, names, holder: Holder::new(folder, log).into(), metrics, measured_at }
    }

    fn loaded(&self) -> Result<&Loaded> {
        self.loaded.as_ref().context("there is no key")
    }

    pub fn keeper(&self) -> Result<&Arc<Keeper>> {
        Ok(&self.loaded()?.keeper)
    }

    fn load_key(&mut self, vault: &Vault) -> Result<()> {
        if self.loaded.is_none() {
            let pkcs8 = sealed::load(vault)?;
            let (key, keeper) =
                (PKey::private_key_from_pkcs8(&pkcs8)?, Keeper::new(&pkcs8)?.into());
            self.loaded = Some(Loaded { placeholder: placeholder(&key, &pkcs8)?, key, keeper });
        }
        Ok(())
    }

    fn key_digest(&self) -> Option<Hex<32>> {
        Some(tls::key_digest(&self.loaded.as_ref()?.key.public_key_to_der().ok()?))
    }

    /// Replaces the evidence that verifiers see, and keeps the metrics current.
    pub fn show(&self, evidence: Option<&Evidence>) -> Result<()> {
        if self.holder.borrow_mut().show(&self.loaded()?.key, evidence)? {
            self.tell_keeper()?;
        }
        let is_due = now().abs_diff(self.measured_at.get()) >= METRICS_INTERVAL;
        if is_due { self.publish_metrics() } else { Ok(()) }
    }

    fn tell_keeper(&self) -> Result<()> {
        let holder = self.holder.borrow();
        let evidence = holder.evidence.as_ref().map(|(_, chain)| chain).or(holder.ordinary());
        self.keeper()?.show(&der(holder.certified.as_ref())?, &der(evidence)?);
        Ok(())
    }

    fn publish_metrics(&self) -> Result<()> {
        self.measured_at.set(now());
        let text = self.holder.borrow().metrics()? + &self.keeper()?.metrics();
        if *self.metrics.borrow() != text {
            self.holder.borrow().publish(paths::METRICS, text.as_bytes())?;
            self.metrics.replace(text);
        }
        Ok(())
    }
}

impl Program for TlsProgram {
    const NAME: &str = PROGRAM;
    const ON_NEW_MICROCODE: &str = sealed::ON_NEW_MICROCODE;

    type Settings = Secret;
    type Valid = Vec<String>;
    type Confined = ();
    type Handed = ();

    fn log(&self, severity: Severity, message: &str) {
        log(severity, message);
    }

    fn read_settings(vault: &Vault) -> Result<Secret> {
        staged_settings(vault)?.context("there is no web.toml")
    }

    fn validate(&self, _: &Vault, _: &Policy, settings: &Secret, _: u64) -> Result<Vec<String>> {
        names(settings).context("web.toml is refused")
    }

    fn apply(&mut self, vault: &Vault, names: &Vec<String>) -> Result<()> {
        self.names = names.clone();
        self.load_key(vault)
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
        ensure!(services.is_empty(), "a tls node has one key, and none for each service");
        let staged = staged_settings(vault)?.map(|settings| names(&settings)).transpose();
        self.apply(vault, &staged.context("web.toml is refused")?.unwrap_or_default())
    }

    fn keys(&mut self, vault: &Vault) -> Result<Keys<()>> {
        sealed::keys(vault, self.key_digest())
    }

    fn import(&self, _: &Vault, _: Files, _: Secret) -> Result<Import> {
        sealed::import()
    }

    fn show_keys(&self) -> Result<()> {
        let Loaded { key, placeholder, .. } = self.loaded()?;
        self.holder.borrow().publish(PLACEHOLDER, placeholder)?;
        if self.names.is_empty() {
            return Ok(());
        }
        self.holder.borrow_mut().certify(key, &self.names, now())?;
        self.tell_keeper()?;
        let holder = self.holder.borrow();
        let chain = holder.ordinary().context("there is no certificate")?.to_pem()?;
        holder.publish(BUNDLE, &[&chain[..], placeholder].concat())?;
        self.publish_metrics()
    }

    fn evidence(&self, _: &Vault, _: bool) -> Result<NodeEvidence> {
        Ok(NodeEvidence { tls_key: self.key_digest(), ..NodeEvidence::default() })
    }
}
