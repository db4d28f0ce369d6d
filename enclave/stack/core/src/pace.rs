//! Decides between being woken for the next packet and letting packets gather.
//!
//! A wake-up costs more than many packets do, and on hardware it is two exits. So a busy enclave
//! pauses instead, as a network card moderates its interrupts.

use std::time::Duration;

/// The most that batching delays a packet.
pub const PAUSE: Duration = Duration::from_millis(2);
/// The packets between two sleeps, in and out, from which on the enclave is busy.
const BUSY_PACKETS: u64 = 32;
/// A pause that gathers nothing is a wasted exit. This many sleeps pass before the next try.
const SLEEPS_AFTER_WASTE: u32 = 16;

#[derive(Default)]
pub struct Pace {
    packets: u64,
    has_paused: bool,
    sleeps_left: u32,
}

impl Pace {
    pub fn count(&mut self, packets: u64) {
        self.packets += packets;
    }

    pub fn has_paused(&self) -> bool {
        self.has_paused
    }

    /// Whether the sleep that starts now is to be a pause.
    pub fn should_pause(&mut self) -> bool {
        let packets = std::mem::take(&mut self.packets);
        let was_wasted = self.has_paused && packets == 0;
        self.sleeps_left =
            if was_wasted { SLEEPS_AFTER_WASTE } else { self.sleeps_left.saturating_sub(1) };
        self.has_paused = packets >= BUSY_PACKETS && self.sleeps_left == 0;
        self.has_paused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_pauses_only_while_that_gathers_packets() {
        let mut pace = Pace::default();
        let mut after = |packets| {
            pace.count(packets);
            pace.should_pause()
        };
        assert_eq!([1, 99, 99, 1, 99, 0].map(&mut after), [false, true, true, false, true, false]);
        assert!((1..SLEEPS_AFTER_WASTE).all(|_| !after(99)));
        assert!(after(99));
    }
}
