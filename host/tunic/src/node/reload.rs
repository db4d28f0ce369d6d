//! `tunic reload`: what SIGHUP does, with the node's verdict as the exit status.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tunic_common::{Outcome, say};
use tunic_protocol::mailbox::{NeedsRestart, Order};

use super::folder::Folder;

#[derive(clap::Args)]
#[command(
    after_help = "It returns when the settings are in force. If any part is refused, or a port is busy, \
    nothing changes and the node runs on. It stops at a policy that demands a tunnel which it lacks."
)]
pub struct Args {
    /// The node's folder
    dir: PathBuf,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let folder = Folder::open(&self.dir)?;
        let reload = || {
            ensure!(
                folder.is_running()?,
                "no node is running in {}; `tunic run` reads its files as it starts",
                self.dir.display()
            );
            folder.reload()
        };
        let mut result = folder.restart_if_needed(reload());
        // `tunic run` may have begun one restart for the policy, and the settings may need another.
        for _ in 0..2 {
            if folder.is_restarting() {
                folder.wait_for_restart()?;
                result = folder.restart_if_needed(reload());
            }
        }
        result.map(|()| Outcome::Fine)
    }
}

impl Folder {
    /// Has the running node take its settings, whole or not at all, and then whom it trusts. A
    /// refusal of one does not hold up the other.
    pub fn reload(&self) -> Result<()> {
        let mailbox = self.lock_mailbox()?;
        // First, as the settings may need a new policy.
        self.stage_trust()?;
        let settings = self.change_settings(|| {
            self.require_same_tunnel()?;
            self.stage_settings(true)?;
            self.ask_holding(mailbox.try_clone()?, Order::Reload, false).map(drop)
        });
        if settings.as_ref().is_err_and(|error| error.is::<NeedsRestart>()) {
            // They fit the new policy alone, so the restart needs them.
            self.stage_settings(true)?;
        }
        match (settings, self.ask_holding(mailbox, Order::Reload, true)) {
            (Err(error), Err(other)) if !other.is::<NeedsRestart>() => {
                say!("tunic: {other:#}");
                Err(error)
            }
            (settings, trust) => settings.and(trust.map(drop)),
        }
    }
}
