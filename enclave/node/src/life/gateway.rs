//! Offers the node's tunnel key to a gateway, and joins the tunnel.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use tunic_attest::{NodeEvidence, SignedPolicy, Statement, Tunnel, TunnelKey};
use tunic_protocol::{Stage, layout};

use super::Node;
use super::issue::{Issue, may_retry};
use crate::tunnel::{self, Key};
use crate::{Program, Severity};

/// The evidence for a tunnel that the node has joined, as far as it is not yet written.
#[derive(Default)]
pub(super) struct Unoffered {
    /// With their files, the next one last.
    statements: Vec<(Statement, &'static str)>,
    failed_at: Option<u64>,
}

impl<P: Program> Node<P> {
    /// Joins the tunnel, if the host asks for one. The program must have no socket yet.
    pub(super) fn join_tunnel(&mut self) -> Result<()> {
        const FAILURE: &str = "cannot join the tunnel";
        let Some(settings) = tunnel::settings(&self.vault.folder).context(FAILURE)? else {
            return Ok(());
        };
        let joined = self.tunnel_key()?.join(&self.vault, &settings).context(FAILURE)?;
        let message = format!("On secureTCP as {}, to the gateway {}.", joined.key, joined.gateway);
        self.program.log(Severity::Notice, &message);
        let due = &mut self.unoffered.statements;
        due.push((Statement::TunnelOffer { tunnel_offer: joined.clone() }, layout::TUNNEL_OFFER));
        self.tunnel = Some(as_shown(joined, P::is_listed(self.vault.role())));
        // The offer waits until the node has shown whose tunnel this is.
        if let Some(names) = P::hidden_names(&self.vault) {
            let owner = NodeEvidence { tunnel: self.tunnel.clone(), ..names };
            due.push((Statement::Node(owner), layout::TUNNEL_OWNER));
        }
        Ok(())
    }

    /// Offers the key of the tunnel that the node has joined, until that has worked. The gateway
    /// may hold an earlier offer, so a platform that gives no quote stops nothing.
    pub(super) fn offer_tunnel_if_due(&mut self, now: u64) {
        let Some((statement, file)) = self.unoffered.statements.last() else { return };
        if self.deferred.is_none() && may_retry(self.unoffered.failed_at, now) {
            // It counts as failed until it has worked.
            self.unoffered.failed_at = Some(now);
            match self.issue(statement.clone(), None, file) {
                Ok(issue) => self.deferred = Some((None, issue)),
                Err(error) => self.note_tunnel_offer(Err(error)),
            }
        }
    }

    pub(super) fn note_tunnel_offer(&mut self, result: Result<()>) {
        match result {
            Ok(()) => {
                self.unoffered.statements.pop();
                self.unoffered.failed_at = None;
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
        self.issue(Statement::TunnelOffer { tunnel_offer }, None, layout::TUNNEL_OFFER)
    }

    fn tunnel_key(&mut self) -> Result<Key> {
        let policy = self.newest_policy();
        Key::of(&mut self.vault, policy.as_ref().map(SignedPolicy::policy))
    }
}

/// The claim of a running node. Only one that is listed in public says where it is.
fn as_shown(tunnel: Tunnel, is_listed: bool) -> Tunnel {
    if is_listed { tunnel } else { Tunnel { addresses: BTreeSet::new(), ..tunnel } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_node_claims_no_address() {
        let (key, origin) = (TunnelKey([1; 32]), tunic_attest::Origin::Imported);
        let addresses = [[192, 0, 2, 7].into()].into();
        let tunnel = Tunnel { key, gateway: key, origin, addresses };
        assert!(as_shown(tunnel.clone(), false).addresses.is_empty());
        assert_eq!(as_shown(tunnel.clone(), true), tunnel);
    }
}
