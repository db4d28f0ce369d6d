//! Offers the node's tunnel key to a gateway, and joins the tunnel.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use tunic_attest::{NodeEvidence, Role, SignedPolicy, Statement, Tunnel, TunnelKey};

use super::Node;
use super::issue::{Issue, RETRY_INTERVAL};
use crate::tunnel::{self, Key};
use crate::{Severity, Stage, layout, transfer};

/// A tunnel that the node has joined, and for which it has yet to write an offer.
pub(super) struct Unoffered {
    gateway: TunnelKey,
    addresses: BTreeSet<IpAddr>,
    /// The offer waits until the node has shown whose tunnel this is.
    owner_is_due: bool,
    /// When it last tried.
    at: Option<u64>,
}

impl Node {
    /// Joins the tunnel, if the host asks for one. The program must have no socket yet.
    pub(super) fn join_tunnel(&mut self) -> Result<()> {
        const FAILURE: &str = "cannot join the tunnel";
        let Some(settings) = tunnel::settings(&self.vault.folder).context(FAILURE)? else {
            return Ok(());
        };
        let joined = self.tunnel_key()?.join(&settings).context(FAILURE)?;
        let (key, gateway) = (joined.key, joined.gateway);
        let role = self.vault.record().setup.role;
        self.tunnel = Some(as_shown_by(role, joined));
        self.program
            .log(Severity::Notice, &format!("On secureTCP as {key}, to the gateway {gateway}."));
        let (addresses, owner_is_due) = (settings.addresses().collect(), role == Role::Onion);
        self.unoffered = Some(Unoffered { gateway, addresses, owner_is_due, at: None });
        Ok(())
    }

    /// Offers the key of the tunnel that the node has joined, until that has worked. The gateway
    /// may hold an earlier offer, so a platform that gives no quote stops nothing.
    pub(super) fn offer_tunnel_if_due(&mut self, now: u64) {
        let is_due = |at: u64| now.abs_diff(at) >= RETRY_INTERVAL;
        let due = self.unoffered.as_mut().filter(|it| it.at.is_none_or(is_due));
        let Some(due) = due.filter(|_| self.deferred.is_none()) else { return };
        due.at = Some(now);
        let (gateway, addresses) = (due.gateway, due.addresses.clone());
        let issue = if due.owner_is_due {
            self.show_tunnel_owner()
        } else {
            self.offer_tunnel(gateway, addresses)
        };
        match issue {
            Ok(issue) => self.deferred = Some((None, issue)),
            Err(error) => self.note_tunnel_offer(Err(error)),
        }
    }

    pub(super) fn note_tunnel_offer(&mut self, result: Result<()>) {
        match result {
            Ok(()) => {
                let unfinished = self.unoffered.take().filter(|it| it.owner_is_due);
                self.unoffered =
                    unfinished.map(|it| Unoffered { owner_is_due: false, at: None, ..it });
            }
            Err(error) => self.warn(&error.context("there is no offer for the gateway for now")),
        }
    }

    /// Writes evidence for the key. It names no identity, of which a gateway need learn nothing.
    pub(super) fn offer_tunnel(
        &mut self,
        gateway: TunnelKey,
        addresses: BTreeSet<IpAddr>,
    ) -> Result<Issue> {
        ensure!(
            self.stage() != Stage::Unborn,
            "this node has no identity yet; finish `tunic init`"
        );
        // The gateway drops the old key for the new, so no enclave may be using it: neither this
        // one nor, for a dormant node, its original.
        let is_idle = self.tunnel.is_none() && self.stage() == Stage::Active;
        if is_idle && Key::is_stale_in(&self.vault)? {
            self.vault.update(|record| record.tunnel_key = None)?;
        }
        let tunnel_offer = self.tunnel_key()?.claim(gateway, addresses)?;
        let statement = Statement::TunnelOffer { tunnel_offer };
        let claims = transfer::claims_of(&self.vault, self.policy_version(), statement)?;
        Issue::begin(&self.vault, claims, None, layout::TUNNEL_OFFER)
    }

    /// Ties the tunnel to the onion addresses, which neither guards nor the gateway may learn, and
    /// so no other evidence names. By this the operator tells the node's offer from a stranger's.
    fn show_tunnel_owner(&self) -> Result<Issue> {
        let node = NodeEvidence {
            onion_addresses: self
                .vault
                .record()
                .identity
                .onion_services
                .values()
                .cloned()
                .collect(),
            tunnel: self.tunnel.clone(),
            ..NodeEvidence::default()
        };
        let claims =
            transfer::claims_of(&self.vault, self.policy_version(), Statement::Node(node))?;
        Issue::begin(&self.vault, claims, None, layout::TUNNEL_OWNER)
    }

    fn tunnel_key(&mut self) -> Result<Key> {
        let policy = self.newest_policy();
        Key::of(&mut self.vault, policy.as_ref().map(SignedPolicy::policy))
    }
}

/// The claim of a running node. Only one that is listed in public says where it is.
fn as_shown_by(role: Role, mut tunnel: Tunnel) -> Tunnel {
    if !matches!(role, Role::Relay | Role::Authority) {
        tunnel.addresses.clear();
    }
    tunnel
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_node_claims_no_address() {
        let (key, origin) = (TunnelKey([1; 32]), tunic_attest::Origin::Imported);
        let addresses = [[192, 0, 2, 7].into()].into();
        let tunnel = Tunnel { key, gateway: key, origin, addresses };
        for role in [Role::Bridge, Role::Onion, Role::Client] {
            assert!(as_shown_by(role, tunnel.clone()).addresses.is_empty());
        }
        for role in [Role::Relay, Role::Authority] {
            assert_eq!(as_shown_by(role, tunnel.clone()), tunnel);
        }
    }
}
