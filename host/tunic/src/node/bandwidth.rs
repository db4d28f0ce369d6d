//! Gives a running authority each new version of its bandwidth file.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use tunic_attest::Role;
use tunic_common::say;
use tunic_protocol::mailbox::Order;
use tunic_torrc::staged;

use super::folder::Folder;
use super::run::{Version, version};
use crate::process::Interrupted;
use crate::torrc::bandwidth::{self, Renewed};

#[derive(Default)]
pub struct BandwidthFile {
    /// The original, as it was when we last copied it.
    seen: Option<(PathBuf, Version)>,
}

impl BandwidthFile {
    /// Passes on a change, if there is one. Fails only if we are interrupted.
    pub fn follow(&mut self, folder: &Folder) -> Result<()> {
        if folder.settings.setup.role != Role::Authority {
            return Ok(());
        }
        let staged = fs::read_to_string(folder.path(staged::TORRC)).unwrap_or_default();
        let now = bandwidth::original(&staged).map(|path| (path.clone(), version(&path)));
        if now == self.seen || folder.is_disk_full() {
            return Ok(());
        }
        self.seen = now;
        match renew(folder) {
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => say!("tunic: the node keeps its earlier bandwidth file: {error:#}"),
            Ok(()) => {}
        }
        if folder.is_disk_full() {
            self.seen = None;
        }
        Ok(())
    }
}

/// Starts from the settings in force, as the operator's torrc may be half edited.
fn renew(folder: &Folder) -> Result<()> {
    let mailbox = folder.lock_mailbox()?;
    let staged = fs::read_to_string(folder.path(staged::TORRC))?;
    let Some(original) = bandwidth::original(&staged) else { return Ok(()) };
    let Renewed { torrc, file, notice } = bandwidth::renew(&staged, &original);
    if torrc == staged {
        return Ok(());
    }
    folder.change_settings(|| {
        if let Some((name, content)) = file {
            folder.stage(&format!("{}/{name}", staged::INPUT_FILES), &content)?;
        }
        folder.stage(staged::TORRC, torrc.as_bytes())?;
        folder.ask_holding(mailbox.try_clone()?, Order::Reload, false).map(drop)
    })?;
    say!("tunic: {}", notice.as_deref().unwrap_or("the node has the new bandwidth file"));
    Ok(())
}
