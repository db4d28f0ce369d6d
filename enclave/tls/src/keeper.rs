//! What all connections share: the key, the ticket keys, the sessions and the node's certificates.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use openssl::x509::{GeneralNameRef, X509};
use rustls::crypto::ring::{Ticketer, sign};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, UnixTime};
use rustls::server::{ProducesTickets, ServerSessionMemoryCache};
use rustls::sign::{CertifiedKey, SigningKey};
use tunic_attest::crypto::sha256;
use tunic_protocol::metrics::{by_label, plain};
use tunic_web_certificates::chain::Chain;

use crate::wire::Wishes;

const MAX_SESSIONS: usize = 20_000;
const MAX_REMEMBERED: usize = 4096;

/// The secrets that outlast a connection.
#[derive(Debug)]
pub struct Keeper {
    key: Arc<dyn SigningKey>,
    /// Its key is replaced every 6 hours, and erased after 12.
    pub(crate) tickets: Arc<dyn ProducesTickets>,
    pub(crate) sessions: Arc<ServerSessionMemoryCache>,
    own: Mutex<Own>,
    /// Each connection holds a clone.
    pub(crate) census: Arc<()>,
    /// So does each that may hold a long chain from its client.
    pub(crate) heavy: Arc<()>,
    /// Full, resumed and failed.
    pub(crate) handshakes: [AtomicU64; 3],
}

#[derive(Debug, Default)]
struct Own {
    certified: Vec<CertificateDer<'static>>,
    evidence: Vec<CertificateDer<'static>>,
    /// From when `certified` replaces the leaf with this digest. Parsing outlasts a handshake.
    renews: HashMap<[u8; 32], Option<u64>>,
}

fn owned(chain: &[impl AsRef<[u8]>]) -> Vec<CertificateDer<'static>> {
    chain.iter().map(|der| der.as_ref().to_vec().into()).collect()
}

/// From when `new`, if it was issued later, takes the place of `old`: at once if it has all of that
/// one's names, and with only some of them once that has expired.
fn renews(new: &[u8], old: &[u8]) -> Option<u64> {
    let (new, old) = (X509::from_der(new).ok()?, X509::from_der(old).ok()?);
    let name = |it: &GeneralNameRef| {
        it.dnsname().map(|name| name.to_lowercase().into_bytes()).or(it.ipaddress().map(Vec::from))
    };
    let names: Vec<_> = new.subject_alt_names()?.iter().filter_map(name).map(Some).collect();
    let kept: Vec<_> =
        old.subject_alt_names()?.iter().map(|it| names.contains(&name(it))).collect();
    (new.not_before() > old.not_before() && kept.contains(&true)).then_some(())?;
    if kept.contains(&false) { Chain::from(old).expires().ok() } else { Some(0) }
}

impl Keeper {
    /// For the key in `pkcs8`.
    pub fn new(pkcs8: &[u8]) -> Result<Self> {
        Ok(Self {
            key: sign::any_ecdsa_type(&PrivatePkcs8KeyDer::from(pkcs8).into())?,
            tickets: Ticketer::new()?,
            sessions: ServerSessionMemoryCache::new(MAX_SESSIONS),
            own: Mutex::default(),
            census: Arc::default(),
            heavy: Arc::default(),
            handshakes: Default::default(),
        })
    }

    fn own(&self) -> MutexGuard<'_, Own> {
        self.own.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the node's chain from a CA, which may be empty, and what verifiers are to see.
    pub fn show(&self, certified: &[Vec<u8>], evidence: &[Vec<u8>]) {
        let (certified, evidence) = (owned(certified), owned(evidence));
        *self.own() = Own { certified, evidence, renews: HashMap::new() };
    }

    /// The key with the caller's chain. If the node holds a renewal of that, it takes its place, so
    /// that no server needs a reload for one.
    pub(crate) fn certified(&self, wishes: &Wishes) -> CertifiedKey {
        let with = |chain| CertifiedKey::new(chain, self.key.clone());
        let Some(leaf) = wishes.chain.first() else { return with(self.own().evidence.clone()) };
        let Own { certified, renews: known, .. } = &mut *self.own();
        if let Some(new) = certified.first().filter(|new| new.as_ref() != *leaf) {
            if known.len() >= MAX_REMEMBERED {
                known.clear();
            }
            let from = known.entry(sha256(&[leaf])).or_insert_with(|| renews(new, leaf));
            if from.is_some_and(|from| from <= UnixTime::now().as_secs()) {
                // The staple is for the old one.
                return with(certified.clone());
            }
        }
        let ocsp = (!wishes.staple.is_empty()).then(|| wishes.staple.into());
        CertifiedKey { ocsp, ..with(owned(&wishes.chain)) }
    }

    pub(crate) fn connections(&self) -> usize {
        Arc::strong_count(&self.census) - 1
    }

    /// The host sees each of these events anyway.
    pub fn metrics(&self) -> String {
        let counts = self.handshakes.iter().map(|count| count.load(Ordering::Relaxed));
        let samples = ["full", "resumed", "failed"].into_iter().zip(counts);
        by_label("tunic_tls_handshakes_total", "Handshakes that have ended", "result", samples)
            + &plain("tunic_tls_connections", "Open connections", Some(self.connections()))
    }
}
