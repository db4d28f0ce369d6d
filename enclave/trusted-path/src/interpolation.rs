//! The time between two readings, from a counter that the host runs.
//!
//! Whatever the host does to the counter, the time never goes back, is never more than [`WINDOW`]
//! ahead of the firmware's, and is never behind a reading that was asked for at most [`MOST_READS`]
//! reads ago. With an honest counter it is also never more than [`WINDOW`] behind.

use crate::SECOND;

/// How long a reading serves, by the counter, from when it was asked for.
pub const WINDOW: u64 = SECOND;
/// How many reads it serves, which a stopped counter cannot stretch.
pub const MOST_READS: u32 = 4096;

/// The newest reading, and the latest time that has been given out.
#[derive(Clone, Debug, Default)]
pub struct Interpolation {
    time: u64,
    asked: u64,
    answered: u64,
    reads_left: u32,
    latest: u64,
}

impl Interpolation {
    /// Takes a new reading, with the counter's values just before and after it.
    pub fn restart(&mut self, time: u64, asked: u64, answered: u64) {
        let (answered, reads_left) = (answered.max(asked), MOST_READS);
        *self = Self { time, asked, answered, reads_left, latest: self.latest };
    }

    /// The time at `counter`, or `None` if that takes a new reading.
    pub fn read(&mut self, counter: u64) -> Option<u64> {
        if counter.abs_diff(self.asked) >= WINDOW {
            self.expire();
        }
        self.reads_left = self.reads_left.checked_sub(1)?;
        let time = self.time.saturating_add(counter.saturating_sub(self.answered));
        self.latest = self.latest.max(time);
        Some(self.latest)
    }

    /// The most time that the counter admits from the last reading to one that came at `answered`.
    pub fn longest_since(&self, answered: u64) -> u64 {
        answered.saturating_sub(self.asked)
    }

    /// Makes the next read take a new reading.
    pub fn expire(&mut self) {
        self.reads_left = 0;
    }

    /// The latest time that a read has given.
    pub fn latest(&self) -> u64 {
        self.latest
    }
}
