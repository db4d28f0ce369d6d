//! Offers the node's tunnel key to a gateway, and joins the tunnel.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use tunic_attest::{Claims, Role, SignedPolicy, Tunnel, TunnelKey};

use super::Node;
use super::issue::Issue;
use crate::tunnel::{self, Key};
use crate::{Severity, Stage, layout, transfer};

pub(super) const NO_OFFER: &str = "there is no offer for the gateway";

impl Node {
    /// Joins the tunnel, if the host asks for one. The program must have no socket yet.
    pub(super) fn join_tunnel(&mut self) -> Result<()> {
        const FAILURE: &str = "cannot join the tunnel";
        let Some(settings) = tunnel::settings(&self.vault.folder).context(FAILURE)? else {
            return Ok(());
        };
        let joined = self.tunnel_key()?.join(&settings).context(FAILURE)?;
        let (key, gateway) = (joined.key, joined.gateway);
        self.tunnel = Some(as_shown_by(self.vault.record().setup.role, joined));
        self.program
            .log(Severity::Notice, &format!("On secureTCP as {key}, to the gateway {gateway}."));
        // The gateway may hold an earlier offer, so a platform that gives no quote stops nothing.
        match self.offer_tunnel(gateway, settings.addresses().collect()) {
            Ok(issue) => self.deferred = Some((None, issue)),
            Err(error) => self.warn(&error.context(NO_OFFER)),
        }
        Ok(())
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
        let tunnel_offer = Some(self.tunnel_key()?.claim(gateway, addresses)?);
        let base = transfer::base_claims(&self.vault, self.policy_version())?;
        Issue::begin(&self.vault, Claims { tunnel_offer, ..base }, None, layout::TUNNEL_OFFER)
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
