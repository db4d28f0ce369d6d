//! The node's end of secureTCP: its key, its settings and its metrics.
//!
//! What a hostile host can do, and the defence:
//!
//! - Leave the tunnel out. The node then runs on the host's sockets, and claims no tunnel.
//! - Name a gateway of its own. The claims name that gateway's key too.
//! - Lead the links out again, by a proxy or over loopback. Once joined, the program refuses
//!   such settings.
//! - Offer a key that it knows. None is ever read from outside, except in a parcel that an accepted
//!   enclave vouches for.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tunic_attest::{Attested, Origin, Policy, Tunnel, TunnelKey};
use tunic_protocol::metrics::{by_label, plain};
use tunic_protocol::{Secret, layout};
use tunic_sockets_core::join::{DROP_REASONS, Settings, Setup, Totals};
use x25519_dalek::{PublicKey, StaticSecret};

use crate::{Program, Vault, files, platform, stack};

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
        self.origin.was_in(&enclave.claims, &enclave.quote);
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
    pub fn join(&self, vault: &Vault<impl Program>, settings: &Settings) -> Result<Tunnel> {
        let pin = platform::image(vault.kind, &vault.folder).join(vault.kind.stack_pin());
        let setup = Setup { tunnel_key: *self.bytes()?, settings: settings.clone() };
        stack::join(&*vault.platform, &pin, &setup)?;
        JOINED.store(true, Ordering::SeqCst);
        self.claim(TunnelKey(settings.gateway_key), settings.addresses().collect())
    }

    fn bytes(&self) -> Result<&[u8; 32]> {
        (*self.secret).try_into().context("the tunnel key is malformed")
    }
}

/// The settings that the host has staged, if it asks for a tunnel.
pub(crate) fn settings(folder: &Path) -> Result<Option<Settings>> {
    files::read_json(folder, layout::TUNNEL).context("its settings are malformed")
}

/// The tunnel's metrics in Prometheus' text format, if this process has joined one. They are
/// exact: the caller makes them coarse before the host sees them.
pub fn exact_metrics() -> Option<String> {
    Some(render(stack::totals()?, stack::clock()))
}

fn render(Totals { session_end, handshakes, dropped, stack }: Totals, now: u64) -> String {
    let help = "Messages from the forwarder that were dropped, by the reason";
    let dropped = DROP_REASONS.into_iter().zip(dropped);
    let mut text = by_label("tunic_tunnel_dropped_total", help, "reason", dropped);
    for (name, help, value) in [
        ("up", "Whether there is a session with the gateway", u64::from(now < session_end)),
        ("handshakes_total", "Handshakes with the gateway", handshakes),
        ("stack_connections", "TCP connections in the stack", stack.connections),
        ("stack_buffer_bytes", "Memory that their buffers take", stack.buffer_bytes),
        ("stack_dropped_packets_total", "Packets that were of no use", stack.dropped_packets),
        ("stack_retransmissions_total", "Times that data was sent again", stack.retransmissions),
        ("stack_syn_cookies_total", "Callers that got a SYN cookie", stack.syn_cookies),
    ] {
        text += &plain(&format!("tunic_tunnel_{name}"), help, Some(value));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tunnel_is_up_only_within_a_session() {
        for (session_end, up) in [(0, 0), (101, 1), (100, 0)] {
            let mut totals = Totals { session_end, ..Totals::default() };
            (totals.dropped[2], totals.stack.connections) = (3, 7);
            let text = render(totals, 100);
            assert!(text.contains(&format!("\ntunic_tunnel_up {up}\n")), "{text}");
            assert!(text.contains("\ntunic_tunnel_dropped_total{reason=\"plain\"} 3\n"));
            assert!(text.contains("gauge\ntunic_tunnel_stack_connections 7\n"));
        }
    }
}
