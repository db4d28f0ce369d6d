//! Keeps backward steps of the host's clock from an SGX enclave, which Gramine would end for one.
//!
//! The loader's `gettimeofday` comes to a thread of ours. After a step that thread's time runs
//! slow, until the host's has caught up. The enclave trusts it no more than the kernel's.

mod calls;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use tunic_common::say;

pub use calls::Calls;

/// While it is ahead, the enclave's clock loses one second in so many.
const SLOWNESS: u32 = 10;
/// This takes ten minutes to lose. Beyond it, a restart does less harm than a wrong time.
const MOST_LEAD: Duration = Duration::from_secs(60);
/// A smaller step is absorbed without a word.
const LEAST_STEP: Duration = Duration::from_millis(1);

/// The host's clock has gone back by more than the enclave's can absorb.
#[derive(Debug)]
pub struct TooFarAhead(Duration);

impl fmt::Display for TooFarAhead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the node has stopped because the host's clock stepped back by {:.0} s, and it \
             absorbs only {} s. Start it again, and make the clock slew: `tunic doctor` says how",
            self.0.as_secs_f64(),
            MOST_LEAD.as_secs()
        )
    }
}

/// The last reading of the host's clock and of the enclave's, since 1970.
#[derive(Default)]
struct Times {
    host: Duration,
    enclave: Duration,
}

impl Times {
    /// Takes the host's time after at least `elapsed`, and returns how far it has stepped back.
    fn advance(&mut self, elapsed: Duration, host: Duration) -> Duration {
        let step = (self.host + elapsed).saturating_sub(host);
        *self = Self { host, enclave: host.max(self.enclave + elapsed - elapsed / SLOWNESS) };
        step
    }
}

/// The clock of one enclave.
#[derive(Clone)]
pub struct Clock(Arc<Mutex<(Times, Instant)>>);

impl Clock {
    pub fn start() -> Self {
        Self(Arc::new(Mutex::new((Times::default(), Instant::now()))))
    }

    /// Logs a step that the enclave has not met yet. Fails with [`TooFarAhead`].
    pub fn check(&self) -> Result<()> {
        let times = &self.read().0;
        let lead = times.enclave - times.host;
        ensure!(lead <= MOST_LEAD, TooFarAhead(lead));
        Ok(())
    }

    fn read(&self) -> MutexGuard<'_, (Times, Instant)> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (times, read_at) = &mut *state;
        // In this order, a thread that is held up between two of these sees no step.
        let elapsed = read_at.elapsed();
        let host = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        *read_at = Instant::now();
        let step = times.advance(elapsed, host);
        if step >= LEAST_STEP {
            let step = step.as_secs_f64();
            say!("tunic: the host's clock stepped back by {step:.3} s; see `tunic doctor`");
        }
        state
    }
}

/// Says that the enclave reads the kernel's clock.
pub fn warn(cause: anyhow::Error) {
    say!("tunic: a backward step of the host's clock will end this enclave: {cause:#}");
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The enclave's time and the step, after each pair of an elapsed time and the host's.
    fn follow<const N: usize>(readings: [(u64, u64); N]) -> [(u64, u64); N] {
        let mut times = Times::default();
        readings.map(|(elapsed, host)| {
            let step = times.advance(Duration::from_secs(elapsed), Duration::from_secs(host));
            (times.enclave.as_secs(), step.as_secs())
        })
    }

    #[test]
    fn it_follows_a_host_that_goes_forward() {
        assert_eq!(follow([(0, 100), (10, 110), (10, 900)]), [(100, 0), (110, 0), (900, 0)]);
    }

    #[test]
    fn it_runs_slow_until_it_meets_a_host_that_went_back() {
        let seen = follow([(0, 100), (0, 98), (10, 108), (10, 118), (10, 128)]);
        assert_eq!(seen, [(100, 0), (100, 2), (109, 0), (118, 0), (128, 0)]);
    }
}
