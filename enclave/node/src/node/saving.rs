//! Gives tor its data directory, and saves it as tor goes. A full disk stops no running node.

use anyhow::Result;

use super::Node;
use super::issue::RETRY_INTERVAL;
use crate::Severity;

impl Node {
    pub(super) fn check_out_data(&mut self) -> Result<()> {
        let notices = self.vault.data.check_out(self.vault.data_folder())?;
        notices.iter().for_each(|notice| self.program.log(Severity::Notice, notice));
        Ok(())
    }

    pub(super) fn save_data_if_due(&mut self, now: u64) {
        if self.save_failed_at.is_none_or(|at| now.abs_diff(at) >= RETRY_INTERVAL) {
            self.save_failed_at = (!self.save_data()).then_some(now);
        }
    }

    /// Returns whether that worked.
    pub(super) fn save_data(&mut self) -> bool {
        let saved = self.vault.data.save();
        saved.map_err(|error| self.warn(&error.context("tor's newest data is not saved"))).is_ok()
    }
}
