//! The node's end of secureTCP: its key, and the two calls into the preloaded socket layer.
//!
//! What a hostile host can do, and the defence:
//!
//! - Leave the tunnel out. The node then runs on the host's sockets, and claims no tunnel.
//! - Name a gateway of its own. The claims name that gateway's key too.
//! - Lead the links out again, by a proxy or over loopback. Once joined, the program refuses
//!   such settings.
//! - Supply bad settings, or no packet memory. The join fails, and the node stops.
//! - Offer a key that it knows. None is ever read from outside, except in a parcel that an accepted
//!   enclave vouches for.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_void};
use std::net::IpAddr;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tunic_attest::{Attested, Origin, Policy, Tunnel, TunnelKey};
use tunic_protocol::metrics::{by_label, plain};
use tunic_protocol::{Secret, layout};
use tunic_sockets_core::join::{self, Settings};
use x25519_dalek::{PublicKey, StaticSecret};

use crate::{Program, Vault, files};

/// WireGuard gives a session up after so many seconds.
const SESSION_LIFETIME: u64 = 180;

/// Joining is for the whole process, and for good.
static JOINED: AtomicBool = AtomicBool::new(false);

/// Whether this process has joined a tunnel.
pub fn is_joined() -> bool {
    JOINED.load(Ordering::SeqCst)
}

/// The private key, as the record and parcels hold it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Key {
    secret: Secret,
    pub origin: Origin,
}

impl Key {
    /// The node's key, committed. It is new if there was none, or if `policy` accepts only a new
    /// one.
    pub fn of(vault: &mut Vault<impl Program>, policy: Option<&Policy>) -> Result<Self> {
        let passes =
            |origin: &Origin| policy.is_none_or(|p| p.min_birth.shortfall(origin).is_none());
        let held = vault.record().tunnel_key.clone();
        if let Some(held) = held.as_ref().filter(|held| passes(&held.origin)) {
            return Ok(held.clone());
        }
        let origin = vault.birth(policy.map_or(0, |p| p.version))?;
        if let Some(held) = held.filter(|_| !passes(&origin)) {
            return Ok(held);
        }
        let key = Self { secret: Secret::random::<32>(), origin };
        vault.update(|record| record.tunnel_key = Some(key.clone()))?;
        Ok(key)
    }

    /// Whether the node's key has been under an earlier security version of this CPU model, which
    /// may have leaked it.
    pub fn is_stale_in(vault: &Vault<impl Program>) -> Result<bool> {
        let (record, current) = (vault.record(), vault.platform.report()?.versions.cpu_svn);
        let Some(Self { origin: Origin::Born { cpu_svn, .. }, .. }) = &record.tunnel_key else {
            return Ok(false);
        };
        Ok(cpu_svn.get(&record.model).is_some_and(|lowest| *lowest != current))
    }

    /// The key as it passes to or from `enclave`, whose word counts for no later birth than
    /// under `latest_policy`.
    pub fn via<B>(mut self, enclave: &Attested<B>, latest_policy: u64) -> Self {
        self.origin.was_on(enclave.fmspc, enclave.cpu_svn);
        if let Origin::Born { policy_version, .. } = &mut self.origin {
            *policy_version = latest_policy.min(*policy_version);
        }
        self
    }

    /// The claim for a tunnel from this key, at `addresses`, to `gateway`.
    pub fn claim(&self, gateway: TunnelKey, addresses: BTreeSet<IpAddr>) -> Result<Tunnel> {
        let key = PublicKey::from(&StaticSecret::from(*self.bytes()?)).to_bytes();
        Ok(Tunnel { key: TunnelKey(key), gateway, origin: self.origin.clone(), addresses })
    }

    /// Puts all of this process's traffic, except loopback, into the tunnel for good.
    pub fn join(&self, settings: &Settings) -> Result<Tunnel> {
        let call = find(join::JOIN).context("the socket layer is not loaded; use `tunic run`")?;
        let encoded = settings.encode();
        // SAFETY: the layer exports this name with this type, and only reads the two buffers. What
        // it returns is null or a static string.
        let failure = unsafe {
            let call = std::mem::transmute::<NonNull<c_void>, join::Join>(call);
            let failure = call(self.bytes()?, encoded.as_ptr(), encoded.len());
            (!failure.is_null()).then(|| CStr::from_ptr(failure).to_string_lossy())
        };
        ensure!(failure.is_none(), "{}", failure.unwrap_or_default());
        JOINED.store(true, Ordering::SeqCst);
        self.claim(TunnelKey(settings.gateway_key), settings.addresses().collect())
    }

    fn bytes(&self) -> Result<&[u8; 32]> {
        (*self.secret).try_into().context("the tunnel key is malformed")
    }
}

/// The settings that the host has staged, if it asks for a tunnel.
pub(crate) fn settings(folder: &Path) -> Result<Option<Settings>> {
    let Some(json) = files::read(&folder.join(layout::TUNNEL), files::SMALL)? else {
        return Ok(None);
    };
    let settings: Settings = serde_json::from_slice(&json).context("its settings are malformed")?;
    settings.check().map_err(|cause| anyhow!(cause))?;
    Ok(Some(settings))
}

fn find(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name is terminated.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// The tunnel's metrics in Prometheus' text format, if this process has joined one. They are
/// exact: the caller makes them coarse before the host sees them.
pub fn exact_metrics() -> Option<String> {
    let mut text = [0; 4096];
    // SAFETY: the layer exports this name with this type, and writes no more than it is told.
    let len = unsafe {
        let call = std::mem::transmute::<NonNull<c_void>, join::Counters>(find(join::COUNTERS)?);
        call(text.as_mut_ptr(), text.len())
    };
    (len > 0).then_some(render(std::str::from_utf8(text.get(..len)?).ok()?))
}

fn render(counters: &str) -> String {
    let pairs = counters.lines().filter_map(|line| line.split_once(' '));
    let counters: BTreeMap<_, u64> =
        pairs.filter_map(|(k, v)| Some((k, v.parse().ok()?))).collect();

    let is_up = counters.get("handshake_age_seconds").is_some_and(|&age| age < SESSION_LIFETIME);
    let help = "Whether there is a session with the gateway";
    let mut text = plain("tunic_tunnel_up", help, Some(u8::from(is_up)));
    let dropped = counters.iter().filter_map(|(k, v)| Some((k.strip_prefix("dropped_")?, v)));
    let help = "Messages from the forwarder that were dropped, by the reason";
    text += &by_label("tunic_tunnel_dropped_total", help, "reason", dropped);
    for (name, help) in [
        ("handshakes_total", "Handshakes with the gateway"),
        ("stack_connections", "TCP connections in the enclave's stack"),
        ("stack_buffer_bytes", "Memory that their buffers take"),
        ("stack_dropped_packets_total", "Packets that the stack could not use"),
        ("stack_retransmissions_total", "Times that a connection sent something again"),
        ("stack_syn_cookies_total", "Connection attempts answered with a SYN cookie"),
    ] {
        let value = counters.get(name.trim_end_matches("_total"));
        text += &plain(&format!("tunic_tunnel_{name}"), help, value);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tunnel_is_up_only_within_a_session() {
        for (age, up) in
            [("", 0), ("handshake_age_seconds 179", 1), ("handshake_age_seconds 180", 0)]
        {
            let text = render(&format!("dropped_plain 3\nstack_connections 7\n{age}"));
            assert!(text.contains(&format!("\ntunic_tunnel_up {up}\n")), "{text}");
            assert!(text.contains("\ntunic_tunnel_dropped_total{reason=\"plain\"} 3\n"));
            assert!(text.ends_with("gauge\ntunic_tunnel_stack_connections 7\n"));
        }
    }
}
