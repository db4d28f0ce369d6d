//! Offers the node's tunnel key to a gateway, and joins the tunnel.

use anyhow::{Context, Result, ensure};
use tunic_attest::{Claims, Evidence, SignedPolicy, TunnelKey};

use super::Node;
use crate::tunnel::{self, Key};
use crate::{Severity, Stage, files, layout, transfer};

impl Node {
    /// Joins the tunnel, if the host asks for one. The program must have no socket yet.
    pub(super) fn join_tunnel(&mut self) -> Result<()> {
        const FAILURE: &str = "cannot join the tunnel";
        let Some(settings) = tunnel::settings(&self.vault.folder).context(FAILURE)? else {
            return Ok(());
        };
        let joined = self.tunnel_key()?.join(&settings).context(FAILURE)?;
        let (key, gateway) = (joined.key, joined.gateway);
        self.tunnel = Some(joined);
        self.program
            .log(Severity::Notice, &format!("On secureTCP as {key}, to the gateway {gateway}."));
        // The gateway may hold an earlier offer, so a platform that gives no quote stops nothing.
        let offered = self.offer_tunnel(gateway).context("there is no offer for the gateway");
        offered.unwrap_or_else(|error| self.warn(&error));
        Ok(())
    }

    /// Writes evidence for the key. It names no identity, of which a gateway need learn nothing.
    pub(super) fn offer_tunnel(&mut self, gateway: TunnelKey) -> Result<()> {
        ensure!(
            self.stage() != Stage::Unborn,
            "this node has no identity yet; finish `tunic init`"
        );
        let tunnel_offer = Some(self.tunnel_key()?.claim(gateway)?);
        let base = transfer::base_claims(&self.vault, self.policy_version())?;
        let offer = Evidence::issue(&*self.vault.platform, &Claims { tunnel_offer, ..base })?;
        files::replace(&self.vault.folder.join(layout::TUNNEL_OFFER), offer.to_item().as_bytes())
    }

    fn tunnel_key(&mut self) -> Result<Key> {
        let policy = self.newest_policy();
        Key::of(&mut self.vault, policy.as_ref().map(SignedPolicy::policy))
    }
}
