//! A relay takes other `tor_options` only in a new process. Whichever command learns that one is
//! needed leaves a file, and `tunic run` acts on it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tunic_common::files;
use tunic_protocol::mailbox::NeedsRestart;

use super::folder::Folder;
use crate::{Refused, process};

const REQUESTED: &str = "input/restart";

/// For a drain and a start.
const TIMEOUT: Duration = Duration::from_secs(300);

impl Folder {
    /// Passes `result` on, and requests the restart that it calls for. Nothing stops a node that
    /// could not start again by itself.
    pub fn restart_if_needed(&self, result: Result<()>) -> Result<()> {
        if !result.as_ref().is_err_and(|error| error.is::<NeedsRestart>()) {
            return result;
        }
        ensure!(
            !self.status().is_some_and(|status| status.has_passphrase),
            Refused(format!("{NeedsRestart}; restart it when you can type its passphrase"))
        );
        self.read_torrc()?;
        files::write(&self.path(REQUESTED), b"")
    }

    pub fn is_restarting(&self) -> bool {
        self.path(REQUESTED).exists()
    }

    pub fn note_started(&self) {
        std::fs::remove_file(self.path(REQUESTED)).ok();
    }

    pub fn wait_for_restart(&self) -> Result<()> {
        process::wait(TIMEOUT, || Ok((!self.is_restarting()).then_some(())))?
            .context("the node has not started again; see its log")
    }
}
