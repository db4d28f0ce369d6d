//! The stack's time: the program's, which may be the trusted clock, and between two of its beats
//! the host's.
//!
//! A hostile host can:
//! - Stop our clock or turn it back. Time then moves with the beats, and never backwards.
//! - Hurry our clock. Time gets at most [`MOST_LEAD`] ahead of the program's, and waits for it.
//! - Withhold the beats, but only together with every command that follows them.

use std::time::Duration;

/// A program that has not beaten for so long has hung.
const MOST_LEAD: Duration = Duration::from_secs(5);

/// The sum of a clock's steps forward.
#[derive(Default)]
struct Steps {
    last: Option<Duration>,
    sum: Duration,
}

impl Steps {
    fn take(&mut self, reading: Duration) {
        let last = self.last.replace(reading).unwrap_or(reading);
        self.sum = self.sum.saturating_add(reading.saturating_sub(last));
    }
}

#[derive(Default)]
pub struct Clock {
    host: Steps,
    program: Steps,
    /// The host's time at the last beat.
    beaten_at: Duration,
    now: Duration,
}

impl Clock {
    /// Takes a reading of the host's clock, and returns the stack's time.
    pub fn read(&mut self, reading: Duration) -> Duration {
        self.host.take(reading);
        self.advance()
    }

    /// Takes a reading of the program's clock, and returns the stack's time.
    pub fn beat(&mut self, reading: Duration) -> Duration {
        self.program.take(reading);
        self.beaten_at = self.host();
        self.advance()
    }

    /// Lets the time run on for a while after the program's end.
    pub fn outlast_program(&mut self) {
        (self.program.sum, self.beaten_at) = (self.now, self.host());
    }

    /// The host's time alone. It never goes back.
    pub fn host(&self) -> Duration {
        self.host.sum
    }

    pub fn has_program_hung(&self) -> bool {
        self.host() - self.beaten_at > MOST_LEAD
    }

    fn advance(&mut self) -> Duration {
        let lead = (self.host() - self.beaten_at).min(MOST_LEAD);
        self.now = self.now.max(self.program.sum.saturating_add(lead));
        self.now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time after each reading of the host's clock, and of the program's if there is one.
    fn follow<const N: usize>(readings: [(u64, Option<u64>); N]) -> [u64; N] {
        let mut clock = Clock::default();
        readings.map(|(host, program)| {
            let now = clock.read(Duration::from_secs(host));
            program.map_or(now, |it| clock.beat(Duration::from_secs(it))).as_secs()
        })
    }

    #[test]
    fn the_host_fills_in_between_two_beats() {
        assert_eq!(follow([(50, Some(9)), (51, None), (52, Some(11)), (53, None)]), [0, 1, 2, 3]);
    }

    #[test]
    fn a_host_cannot_hold_it_back() {
        assert_eq!(follow([(50, Some(9)), (50, Some(109)), (7, Some(209))]), [0, 100, 200]);
    }

    #[test]
    fn a_host_can_hurry_it_only_a_little() {
        let readings = [(0, Some(0)), (900, None), (1800, Some(1)), (1800, Some(7))];
        assert_eq!(follow(readings), [0, 5, 5, 7]);
    }

    #[test]
    fn it_goes_on_after_both_clocks_went_back() {
        assert_eq!(
            follow([(50, Some(50)), (10, Some(10)), (12, None), (13, Some(13))]),
            [0, 0, 2, 3]
        );
    }

    #[test]
    fn a_program_has_hung_until_its_next_beat() {
        let mut clock = Clock::default();
        let mut has_hung_at = |seconds| {
            clock.read(Duration::from_secs(seconds));
            clock.has_program_hung()
        };
        assert_eq!([0, 5, 6].map(&mut has_hung_at), [false, false, true]);
        clock.beat(Duration::ZERO);
        assert!(!clock.has_program_hung());
    }
}
