//! Decides between waking for every packet and collecting batches.
//!
//! A wake-up costs more than relaying a cell, and on hardware it is an enclave exit. So under load
//! the helper pauses between batches and asks for no wake-ups, as a network card moderates its
//! interrupts. With little traffic it answers at once, and with none it sleeps.

use std::time::{Duration, Instant};

use tunic_sockets_core::window;

/// The most that batching delays a byte. It is KIST's interval, so each batch meets one run.
const PAUSE: Duration = Duration::from_millis(2);
/// Load is judged over periods of this length.
const PERIOD: Duration = Duration::from_millis(10);
/// The bytes of a period, in and out, from which on it is busy: 3.3 MB a second.
const BUSY_BYTES: usize = 32 << 10;
/// The bytes of a period that make a burst, and for how long one counts.
const BURST_BYTES: usize = 2 * BUSY_BYTES;
const BURST_TIME: Duration = Duration::from_millis(100);
/// From this many sockets on, a read counts as at least [`LEAST_READ`] bytes.
const CROWD: usize = 16;
const LEAST_READ: usize = 4 << 10;

/// What a read of `len` bytes adds to the load, with so many other sockets open.
///
/// Handshakes and requests are small, and each would be a wake-up long before their bytes made a
/// period busy. But a few peers that wait for each answer fill no batch, and pauses only slow them.
pub fn weight(len: usize, sockets: usize) -> usize {
    if sockets < CROWD { len } else { len.max(LEAST_READ) }
}

pub struct Pace {
    start: Instant,
    bytes: usize,
    was_busy: bool,
    burst: Option<Instant>,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { start: now, bytes: 0, was_busy: false, burst: None }
    }

    /// Whether the enclave may still be working on a burst.
    pub fn had_burst(&self, now: Instant) -> bool {
        self.burst.is_some_and(|burst| now - burst < BURST_TIME)
    }

    /// How long to pause after a batch of `bytes`. `None` means: sleep until something happens.
    pub fn pause(&mut self, now: Instant, bytes: usize) -> Option<Duration> {
        let elapsed = now - self.start;
        if elapsed >= PERIOD {
            let was_busy = self.bytes >= BUSY_BYTES && elapsed < 2 * PERIOD;
            *self = Self { start: now, bytes: 0, was_busy, ..*self };
        }
        self.bytes += bytes;
        if self.bytes >= BURST_BYTES {
            self.burst = Some(now);
        }
        match bytes {
            0 => None,
            _ if !self.was_busy => None,
            // The batch may have filled a window, so a pause would only limit the rate.
            window::MAX.. => Some(Duration::ZERO),
            _ => Some(PAUSE),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_pauses_only_under_load() {
        let start = Instant::now();
        let mut pace = Pace::new(start);
        assert_eq!(pace.pause(start, BUSY_BYTES), None);
        assert_eq!(pace.pause(start + PERIOD, 514), Some(PAUSE));
        assert_eq!(pace.pause(start + PERIOD, 0), None);
        assert_eq!(pace.pause(start + PERIOD, window::MAX), Some(Duration::ZERO));
        assert_eq!(pace.pause(start + 9 * PERIOD, 514), None);
        assert_eq!(pace.pause(start + 10 * PERIOD, 514), None);
    }

    #[test]
    fn a_burst_counts_for_a_while() {
        let start = Instant::now();
        let mut pace = Pace::new(start);
        pace.pause(start, BURST_BYTES - 1);
        assert!(!pace.had_burst(start));
        pace.pause(start, 1);
        pace.pause(start + PERIOD, 0);
        assert!(pace.had_burst(start + PERIOD) && !pace.had_burst(start + BURST_TIME));
    }

    #[test]
    fn small_reads_are_load_only_in_a_crowd() {
        for (sockets, pause) in [(CROWD - 1, None), (CROWD, Some(PAUSE))] {
            let start = Instant::now();
            let mut pace = Pace::new(start);
            pace.pause(start, 8 * weight(300, sockets));
            assert_eq!(pace.pause(start + PERIOD, 300), pause);
        }
    }
}
