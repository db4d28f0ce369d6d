//! Keeps tor's short-term keys to their labels: see [`crate::confined`].
//!
//! A relay's process runs under one set of `tor_options` for life. So no circuit or onion descriptor
//! from one set is there under another, and tor checks each cached consensus anew.

use anyhow::{Result, ensure};
use tunic_attest::{KeyLabel, Policy, Role};

use super::Node;
use crate::files::{self, Files};
use crate::mailbox::NeedsRestart;
use crate::{Severity, keys, layout};

impl Node {
    /// Gives tor its copy of an identity. No short-term key from elsewhere reaches tor's folder,
    /// where it would pass for one that tor has made.
    pub(super) fn place_keys(&mut self, identity: &Files) -> Result<()> {
        self.confined.retire_unlabelled(identity);
        files::write_all(&self.vault.folder.join(layout::WORK), &keys::lasting(identity))
    }

    /// Refuses a policy whose options need a new process.
    pub(super) fn require_same_options(&self, policy: &Policy) -> Result<()> {
        let options = KeyLabel::digest_of(&policy.tor_options);
        let differ = self.confined.label().is_some_and(|label| label.options != options);
        ensure!(self.confined_to.is_none() || !differ, NeedsRestart);
        Ok(())
    }

    /// To be called before tor gets any options. The first call gives tor the short-term keys that
    /// may serve under `policy`, and it makes the rest.
    pub(super) fn confine(&mut self, policy: Option<&Policy>, now: u64) -> Result<()> {
        let role = self.vault.record().setup.role;
        if self.confined_to.is_some()
            || !matches!(role, Role::Relay | Role::Bridge | Role::Authority)
        {
            return Ok(());
        }
        let build = self.vault.platform.report()?.measurement;
        self.confined.relabel(KeyLabel::new(policy, build, now));
        files::write_all(&self.vault.folder.join(layout::WORK), &self.confined.files())?;
        self.confined_to = Some(build);
        Ok(())
    }

    /// Replaces the onion key if the policy's builds are no longer those of its label, and has tor
    /// answer to the retired keys.
    pub(super) fn maintain_onion_keys(&mut self, now: u64) -> Result<()> {
        let (Some(tor), Some(build), Some(held)) =
            (self.program.tor(), self.confined_to, self.confined.label())
        else {
            return Ok(());
        };
        let policy = self.policy().map(|signed| signed.policy());
        let label = KeyLabel { options: held.options, ..KeyLabel::new(policy, build, now) };
        if label.builds != held.builds {
            let work = self.vault.folder.join(layout::WORK);
            self.confined.observe(keys::short_term(&keys::collect(&work)?));
            ensure!(tor.rotate_onion_key(), "tor cannot make a new onion key");
            self.confined.relabel(label);
            tor.log(
                Severity::Notice,
                "The accepted builds have changed, and so has the onion key.",
            );
        }
        tor.serve_retired_keys(&self.confined.serve(now, tor.onion_key_grace_period()));
        Ok(())
    }

    /// Whether a handover now could lose an onion key that clients use, unless the consensus has
    /// the current one.
    pub fn would_strand_a_key(&self, now: u64) -> bool {
        self.confined.would_strand_a_key(now)
    }
}
