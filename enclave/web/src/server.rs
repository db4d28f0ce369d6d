//! What the node and the handshakes share: the key, and the certificates in force.
//!
//! Each handshake takes its certificate from here, so a new one ends no connection. lighttpd is
//! never told where the key is.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use openssl::pkey::PKey;
use openssl::ssl::{NameType, SslRef};
use tunic_attest::text::utc;
use tunic_attest::{Evidence, Hex};
use tunic_node::{Severity, files, tunnel};
use tunic_protocol::metrics::plain;
use tunic_web_settings::tls;
use tunic_web_settings::{Settings, configuration, lighttpd_conf, paths};

use crate::certificate::{self, Key};
use crate::chain::{Chain, MAX_CHAIN_LEN};
use crate::log;

/// Seconds by which a CA's clock may be ahead of ours.
const CLOCK_SKEW: u64 = 300;

/// The web server of the node in one folder.
pub struct Server {
    folder: PathBuf,
    key: OnceLock<Key>,
    settings: Mutex<Option<Settings>>,
    shown: Mutex<Shown>,
}

#[derive(Default)]
struct Shown {
    certified: Option<Chain>,
    self_signed: Option<Chain>,
    evidence: Option<(Evidence, Chain)>,
    /// The metric of the tunnel's state, if there is a tunnel.
    tunnel: String,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Server {
    /// One that has no key yet.
    pub fn new(folder: &Path) -> Self {
        let (settings, shown) = Default::default();
        Self { folder: folder.into(), key: OnceLock::new(), settings, shown }
    }

    /// Writes what lighttpd reads as it starts, and returns the configuration's path.
    pub fn prepare_lighttpd(&self) -> Result<&'static str> {
        let settings = lock(&self.settings).clone().context("there are no settings")?;
        let key = certificate::new_key()?;
        let certificate = certificate::self_signed(&key, &settings.names)?;
        let placeholder = [certificate.to_pem()?, key.private_key_to_pem_pkcs8()?].concat();
        self.publish(configuration::PLACEHOLDER, &placeholder)?;
        let conf = lighttpd_conf(&settings) + &configuration::own_lines(&settings);
        self.publish(configuration::FILE, conf.as_bytes())?;
        files::make_folder(&self.folder.join(configuration::UPLOADS))?;
        Ok(configuration::FILE)
    }

    /// How long a stop waits for open connections.
    pub fn drain_time(&self) -> Duration {
        Duration::from_secs(lock(&self.settings).as_ref().map_or(0, |it| it.drain_seconds.into()))
    }

    /// The protocols to agree to in place of lighttpd's, if any.
    pub fn alpn(&self) -> Vec<String> {
        lock(&self.settings).as_ref().map(|it| it.alpn.clone()).unwrap_or_default()
    }

    /// Gives a handshake the key, and the certificate for the name that its client asks for.
    pub fn present(&self, handshake: &mut SslRef) -> Result<()> {
        let name = handshake.servername(NameType::HOST_NAME);
        let shown = lock(&self.shown);
        let chain = match name.is_some_and(|name| name.eq_ignore_ascii_case(tls::EVIDENCE_NAME)) {
            true => shown.evidence.as_ref().map(|(_, chain)| chain),
            false => None,
        };
        let chain = chain.or(shown.certified.as_ref()).or(shown.self_signed.as_ref());
        chain.context("there is no certificate")?.present(self.key()?, handshake)
    }

    /// Replaces the evidence that verifiers see. With none, they see the ordinary certificate.
    pub fn show(&self, evidence: Option<&Evidence>) -> Result<()> {
        let bytes = evidence.map(Evidence::as_bytes);
        if lock(&self.shown).evidence.as_ref().map(|(shown, _)| shown.as_bytes()) == bytes {
            return Ok(());
        }
        let Some(evidence) = evidence else {
            lock(&self.shown).evidence = None;
            return Ok(());
        };
        let certificate = certificate::with_evidence(self.key()?, evidence)?;
        lock(&self.shown).evidence = Some((evidence.clone(), certificate.clone().into()));
        self.publish(paths::EVIDENCE_CERTIFICATE, &certificate.to_pem()?)
    }

    /// Tells the host whether the tunnel is up. Its other counters would show single clients.
    pub fn show_tunnel(&self) -> Result<()> {
        let all = tunic_node::tunnel::exact_metrics().unwrap_or_default();
        let state = all.split_inclusive('\n').filter(|line| line.contains("tunic_tunnel_up "));
        let state: String = state.collect();
        let earlier = std::mem::replace(&mut lock(&self.shown).tunnel, state.clone());
        if earlier == state { Ok(()) } else { self.publish_metrics() }
    }

    fn key(&self) -> Result<&Key> {
        self.key.get().context("there is no key")
    }

    fn publish(&self, name: &str, bytes: &[u8]) -> Result<()> {
        files::replace(&self.folder.join(name), bytes)
    }

    /// Puts the chain in the file `name` in force, if there is one and it passes.
    fn take_chain(&self, name: &str) -> Result<()> {
        let Some(pem) = files::read(&self.folder.join(name), MAX_CHAIN_LEN)? else { return Ok(()) };
        let chain = Chain::parse(&pem, self.key()?)?;
        let in_force = lock(&self.shown).certified.clone();
        if in_force.as_ref() == Some(&chain) {
            return Ok(());
        }
        let expires = chain.expires()?;
        if let Some(in_force) = in_force {
            let (now, begins) = (crate::now(), chain.begins()?);
            let is_worse = expires < now && expires < in_force.expires()?;
            ensure!(!is_worse, "it expired at {}; ask the CA for a new one", utc(expires));
            let soon = now + CLOCK_SKEW;
            let is_early = begins > soon && in_force.begins()? <= soon && in_force.expires()? > now;
            ensure!(!is_early, "it is valid only from {}; reload then", utc(begins));
        }
        if name != paths::CHAIN_OUT {
            self.publish(paths::CHAIN_OUT, &chain.to_pem()?)?;
        }
        lock(&self.shown).certified = Some(chain);
        log::write(Severity::Notice, &format!("The certificate expires at {}.", utc(expires)));
        Ok(())
    }

    fn publish_metrics(&self) -> Result<()> {
        let expires = lock(&self.shown).certified.as_ref().map(Chain::expires).transpose()?;
        let help = "Whether no CA has signed";
        let mut text =
            plain("tunic_web_certificate_self_signed", help, Some(u8::from(expires.is_none())));
        text +=
            &plain("tunic_web_certificate_expiry_timestamp_seconds", "When it expires", expires);
        text += &lock(&self.shown).tunnel;
        self.publish(paths::METRICS, text.as_bytes())
    }

    /// Takes the key, and shows it to nobody yet.
    pub fn use_key(&self, key: &[u8]) -> Result<()> {
        let key = PKey::private_key_from_pkcs8(key)?;
        ensure!(self.key.get_or_init(|| key.clone()).public_eq(&key), "the key cannot change");
        Ok(())
    }

    /// The digest of that key's public half.
    pub fn key_digest(&self) -> Option<Hex<32>> {
        Some(tls::key_digest(&self.key.get()?.public_key_to_der().ok()?))
    }

    /// Applies a `web.toml`. After an error the previous one is still in force.
    pub fn configure(&self, settings: &[u8]) -> Result<()> {
        let mut in_force = lock(&self.settings);
        let checked = Settings::parse(settings).and_then(|new| {
            let is_bypass = new.listen.iter().any(|it| it.ip().to_canonical().is_loopback());
            ensure!(
                !(is_bypass && tunnel::is_joined()),
                "on secureTCP, listen cannot be on loopback, where the host would see every \
                 connection; give an address that is reached through the tunnel"
            );
            in_force.iter().try_for_each(|running| new.may_replace(running)).map(|()| new)
        });
        *in_force = Some(checked.context("web.toml is refused")?);
        Ok(())
    }

    /// Shows the key, which is sealed by now: asks for a certificate, and takes the host's chain.
    pub fn certify(&self) -> Result<()> {
        let Some(Settings { names, .. }) = lock(&self.settings).clone() else { return Ok(()) };
        let key = self.key()?;
        self.publish(paths::CSR, &certificate::request(key, &names)?.to_pem()?)?;
        let self_signed = certificate::self_signed(key, &names)?.into();
        let is_starting = lock(&self.shown).self_signed.replace(self_signed).is_none();

        let offered = || self.take_chain(paths::CHAIN_IN).context("chain.pem is refused");
        if !is_starting {
            return offered().and_then(|()| self.publish_metrics());
        }
        // A bad chain must not keep a server from coming back with the one that it had.
        let earlier = self.take_chain(paths::CHAIN_OUT).context("the earlier chain is refused");
        for error in [earlier, offered()].into_iter().filter_map(Result::err) {
            log::write(Severity::Warn, &format!("{error:#}"));
        }
        self.publish_metrics()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_takes_no_second_key() {
        let server = Server::new(Path::new("unused"));
        let [first, second] =
            [(); 2].map(|()| certificate::new_key().unwrap().private_key_to_pkcs8().unwrap());
        server.use_key(&first).unwrap();
        assert_eq!(server.use_key(&second).unwrap_err().to_string(), "the key cannot change");
        server.use_key(&first).unwrap();
    }
}
