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
use tunic_attest::{Evidence, Hex};
use tunic_node::{files, tunnel};
use tunic_web_certificates::Holder;
use tunic_web_settings::tls;
use tunic_web_settings::{Settings, configuration, lighttpd_conf, paths};

use crate::certificate::{self, Key};
use crate::log;

/// The web server of the node in one folder.
pub struct Server {
    folder: PathBuf,
    key: OnceLock<Key>,
    settings: Mutex<Option<Settings>>,
    holder: Mutex<Holder>,
    /// The metric of the tunnel's state, if there is a tunnel.
    tunnel: Mutex<String>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Server {
    /// One that has no key yet.
    pub fn new(folder: &Path) -> Self {
        let (settings, tunnel) = Default::default();
        let holder = Holder::new(folder, log::write).into();
        Self { folder: folder.into(), key: OnceLock::new(), settings, holder, tunnel }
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
        let holder = lock(&self.holder);
        let chain = match name.is_some_and(|name| name.eq_ignore_ascii_case(tls::EVIDENCE_NAME)) {
            true => holder.evidence.as_ref().map(|(_, chain)| chain),
            false => None,
        };
        let chain = chain.or(holder.ordinary());
        chain.context("there is no certificate")?.present(self.key()?, handshake)
    }

    /// Replaces the evidence that verifiers see. With none, they see the ordinary certificate.
    pub fn show(&self, evidence: Option<&Evidence>) -> Result<()> {
        let Some(key) = self.key.get() else { return Ok(()) };
        lock(&self.holder).show(key, evidence).map(drop)
    }

    /// Tells the host whether the tunnel is up. Its other counters would show single clients.
    pub fn show_tunnel(&self) -> Result<()> {
        let all = tunic_node::tunnel::exact_metrics().unwrap_or_default();
        let state = all.split_inclusive('\n').filter(|line| line.contains("tunic_tunnel_up "));
        let state: String = state.collect();
        let earlier = std::mem::replace(&mut *lock(&self.tunnel), state.clone());
        if earlier == state { Ok(()) } else { self.publish_metrics() }
    }

    fn key(&self) -> Result<&Key> {
        self.key.get().context("there is no key")
    }

    fn publish(&self, name: &str, bytes: &[u8]) -> Result<()> {
        files::replace(&self.folder.join(name), bytes)
    }

    fn publish_metrics(&self) -> Result<()> {
        let text = lock(&self.holder).metrics()? + &lock(&self.tunnel);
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
        lock(&self.holder).certify(self.key()?, &names, crate::now())?;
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
