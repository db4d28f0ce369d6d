//! The certificates in force, and the files by which the host asks a CA for one and brings it back.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tunic_attest::Evidence;
use tunic_attest::text::utc;
use tunic_node::{Severity, files};
use tunic_protocol::metrics::plain;
use tunic_web_settings::paths;

use crate::certificate::{self, Key};
use crate::chain::{Chain, MAX_CHAIN_LEN};

/// Seconds by which a CA's clock may be ahead of ours.
const CLOCK_SKEW: u64 = 300;

/// The certificates of the node in one folder.
pub struct Holder {
    folder: PathBuf,
    log: fn(Severity, &str),
    /// What a CA has signed.
    pub certified: Option<Chain>,
    /// What stands in until then.
    pub self_signed: Option<Chain>,
    /// What verifiers see.
    pub evidence: Option<(Evidence, Chain)>,
}

impl Holder {
    /// One that has no certificate yet.
    pub fn new(folder: &Path, log: fn(Severity, &str)) -> Self {
        Self { folder: folder.into(), log, certified: None, self_signed: None, evidence: None }
    }

    /// What visitors see.
    pub fn ordinary(&self) -> Option<&Chain> {
        self.certified.as_ref().or(self.self_signed.as_ref())
    }

    /// Replaces the evidence that verifiers see. Returns whether it has changed.
    pub fn show(&mut self, key: &Key, evidence: Option<&Evidence>) -> Result<bool> {
        let shown = self.evidence.as_ref().map(|(shown, _)| shown.as_bytes());
        if shown == evidence.map(Evidence::as_bytes) {
            return Ok(false);
        }
        self.evidence = None;
        let Some(evidence) = evidence else { return Ok(true) };
        let certificate = certificate::with_evidence(key, evidence)?;
        self.publish(paths::EVIDENCE_CERTIFICATE, &certificate.to_pem()?)?;
        self.evidence = Some((evidence.clone(), certificate.into()));
        Ok(true)
    }

    /// Shows the key, which is sealed by now: asks for a certificate, and takes the host's chain.
    pub fn certify(&mut self, key: &Key, names: &[String], now: u64) -> Result<()> {
        self.publish(paths::CSR, &certificate::request(key, names)?.to_pem()?)?;
        let self_signed = certificate::self_signed(key, names)?.into();
        if self.self_signed.replace(self_signed).is_some() {
            return self.take_chain(key, paths::CHAIN_IN, now).context("chain.pem is refused");
        }
        // A bad chain must not keep a server from coming back with the one that it had.
        for (file, name) in
            [(paths::CHAIN_OUT, "the earlier chain"), (paths::CHAIN_IN, "chain.pem")]
        {
            if let Err(error) = self.take_chain(key, file, now) {
                (self.log)(Severity::Warn, &format!("{name} is refused: {error:#}"));
            }
        }
        Ok(())
    }

    /// Puts the chain in the file `name` in force, if there is one and it passes.
    fn take_chain(&mut self, key: &Key, name: &str, now: u64) -> Result<()> {
        let Some(pem) = files::read(&self.folder.join(name), MAX_CHAIN_LEN)? else { return Ok(()) };
        let chain = Chain::parse(&pem, key)?;
        if self.certified.as_ref() == Some(&chain) {
            return Ok(());
        }
        let (begins, expires) = (chain.begins()?, chain.expires()?);
        if let Some(in_force) = &self.certified {
            let is_worse = expires < now && expires < in_force.expires()?;
            ensure!(!is_worse, "it expired at {}; ask the CA for a new one", utc(expires));
            let soon = now + CLOCK_SKEW;
            let is_early = begins > soon && in_force.begins()? <= soon && in_force.expires()? > now;
            ensure!(!is_early, "it is valid only from {}; reload then", utc(begins));
        }
        if name != paths::CHAIN_OUT {
            self.publish(paths::CHAIN_OUT, &chain.to_pem()?)?;
        }
        self.certified = Some(chain);
        (self.log)(Severity::Notice, &format!("The certificate expires at {}.", utc(expires)));
        Ok(())
    }

    /// The certificate's metrics.
    pub fn metrics(&self) -> Result<String> {
        let expires = self.certified.as_ref().map(Chain::expires).transpose()?;
        let is_self_signed = Some(u8::from(expires.is_none()));
        Ok(plain("tunic_web_certificate_self_signed", "Whether no CA has signed", is_self_signed)
            + &plain("tunic_web_certificate_expiry_timestamp_seconds", "When it expires", expires))
    }

    /// Replaces a file in the node's folder.
    pub fn publish(&self, name: &str, bytes: &[u8]) -> Result<()> {
        files::replace(&self.folder.join(name), bytes)
    }
}
