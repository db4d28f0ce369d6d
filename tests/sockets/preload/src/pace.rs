//! Decides between being woken for the next packet and letting packets gather.
//!
//! A wake-up costs more than many packets do. So a busy baseline pauses instead, as a network card
//! moderates its interrupts.

use std::time::Duration;

/// The most that batching delays a packet.
pub const PAUSE: Duration = Duration::from_millis(2);
/// The packets between two sleeps, in and out, from which on the enclave is busy.
const BUSY_PACKETS: u64 = 32;
/// A pause that gathers nothing is a wasted exit. This many sleeps pass before the next try.
const SLEEPS_AFTER_WASTE: u32 = 16;

#[derive(Default)]
pub struct Pace {
    has_paused: bool,
    sleeps_left: u32,
}

impl Pace {
    /// Whether the sleep that starts now is to be a pause, after so many `packets`.
    pub fn should_pause(&mut self, packets: u64) -> bool {
        let was_wasted = self.has_paused && packets == 0;
        self.sleeps_left =
            if was_wasted { SLEEPS_AFTER_WASTE } else { self.sleeps_left.saturating_sub(1) };
        self.has_paused = packets >= BUSY_PACKETS && self.sleeps_left == 0;
        self.has_paused
    }
}
