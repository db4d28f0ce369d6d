//! Shows on standard error what a long command is waiting for.

use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tunic_common::say;

/// A spinner at a terminal, and a line for each step elsewhere.
pub struct Progress {
    spinner: ProgressBar,
    start: Instant,
}

impl Progress {
    pub fn new() -> Self {
        let spinner = ProgressBar::new_spinner();
        spinner.enable_steady_tick(Duration::from_millis(100));
        Self { spinner, start: Instant::now() }
    }

    pub fn step(&self, what: &str) {
        let line = format!("[{:>3} s] {what}", self.start.elapsed().as_secs());
        if self.spinner.is_hidden() {
            say!("{line}");
        } else {
            self.spinner.set_message(line);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
    }
}
