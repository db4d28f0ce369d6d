//! The coarse clocks. tor reads one for every cell, which costs nanoseconds on Linux but a system
//! call under Gramine, and an exit in an enclave that may not use RDTSC.
//!
//! Linux advances these clocks once a tick. Here a tick is the end of a wait, or a beat of the
//! helper's pulse. Until the next, the thread that waits for our sockets uses a reading again. Any
//! other may have slept unseen, and takes a new one each time.
//!
//! An exit reads the exact monotonic clock twice in 31 cells, for congestion control. While the
//! pulse is quick, a reading serves for that too. The helper beats before it brings any news, so
//! the two ends of a round trip have different readings.
//!
//! The time itself always comes from Gramine. A hostile host can stop the pulse, and so have a
//! reading used [`MOST_USES`] times; it can do worse to Gramine's clock.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use libc::{
    CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, CLOCK_REALTIME, CLOCK_REALTIME_COARSE, clockid_t,
    time_t, timespec,
};
use tunic_sockets_core::channel::Pulse;

use crate::real;

const MOST_USES: u64 = 4096;
/// As how many uses it counts when a reading serves for the exact clock.
const EXACT_USE: u64 = MOST_USES / 16;
const NANOS: u64 = 1_000_000_000;

pub static PULSE: OnceLock<Pulse<'static>> = OnceLock::new();

/// The thread that has last waited for our sockets, or zero.
static WAITER: AtomicU64 = AtomicU64::new(0);

fn this_thread() -> u64 {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

/// Runs `wait`, which no reading outlives.
pub fn across<T>(wait: impl FnOnce() -> T) -> T {
    let result = wait();
    MONOTONIC.uses_left.store(0, Relaxed);
    REALTIME.uses_left.store(0, Relaxed);
    result
}

/// Lets this thread, and no other, use a reading again.
pub fn claim() {
    WAITER.store(this_thread(), Relaxed);
}

/// Gramine's monotonic clock, to a tick.
pub fn coarse() -> Duration {
    Duration::from_nanos(MONOTONIC.get(1).unwrap_or(0))
}

/// The last reading of one clock. It takes no lock, as signal handlers may ask the time.
struct Reading {
    clock: clockid_t,
    nanos: AtomicU64,
    pulse: AtomicU64,
    uses_left: AtomicU64,
}

impl Reading {
    const fn of(clock: clockid_t) -> Self {
        let [nanos, pulse, uses_left] = [const { AtomicU64::new(0) }; 3];
        Self { clock, nanos, pulse, uses_left }
    }

    #[inline(always)]
    fn get(&self, uses: u64) -> Option<u64> {
        let is_current = PULSE.get()?.beat() == self.pulse.load(Relaxed);
        match self.uses_left.load(Relaxed).checked_sub(uses) {
            Some(left) if is_current && WAITER.load(Relaxed) == this_thread() => {
                self.uses_left.store(left, Relaxed);
                Some(self.nanos.load(Relaxed))
            }
            _ => self.renew(),
        }
    }

    #[cold]
    fn renew(&self) -> Option<u64> {
        let (pulse, mut seen) = (PULSE.get()?.beat(), self.nanos.load(Relaxed));
        let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a local.
        (unsafe { real::clock_gettime(self.clock, &mut now) } == 0).then_some(())?;
        let seconds = u64::try_from(now.tv_sec).ok()?;
        let now = seconds.checked_mul(NANOS)?.checked_add(now.tv_nsec.try_into().ok()?)?;
        // Of readings taken at once the latest wins, so time goes back only with Gramine's.
        while let Err(other) = self.nanos.compare_exchange(seen, now, Relaxed, Relaxed) {
            if other >= now {
                return Some(other);
            }
            seen = other;
        }
        // Another thread may have been held up since it read.
        if WAITER.load(Relaxed) == this_thread() {
            self.pulse.store(pulse, Relaxed);
            self.uses_left.store(MOST_USES - 1, Relaxed);
        }
        Some(now)
    }
}

static MONOTONIC: Reading = Reading::of(CLOCK_MONOTONIC);
static REALTIME: Reading = Reading::of(CLOCK_REALTIME);

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, to: *mut timespec) -> c_int {
    let reading = match clock {
        CLOCK_MONOTONIC_COARSE => MONOTONIC.get(1),
        CLOCK_REALTIME_COARSE => REALTIME.get(1),
        CLOCK_MONOTONIC if PULSE.get().is_some_and(|it| it.is_quick()) => MONOTONIC.get(EXACT_USE),
        CLOCK_MONOTONIC => MONOTONIC.renew(),
        CLOCK_REALTIME => REALTIME.renew(),
        _ => None,
    };
    // SAFETY: the caller keeps this same function's contract.
    unsafe {
        let Some((nanos, to)) = reading.zip(to.as_mut()) else {
            return real::clock_gettime(clock, to);
        };
        *to = timespec { tv_sec: (nanos / NANOS) as _, tv_nsec: (nanos % NANOS) as _ };
    }
    0
}

/// The second since 1970. It takes a reading only when the monotonic clock says that it is over.
fn second() -> Option<time_t> {
    static OVER_AT: AtomicU64 = AtomicU64::new(0);
    let now = MONOTONIC.get(1)?;
    if !(1..=NANOS).contains(&OVER_AT.load(Acquire).wrapping_sub(now)) {
        OVER_AT.store(now.wrapping_add(NANOS - REALTIME.renew()? % NANOS), Release);
    }
    Some((REALTIME.nanos.load(Relaxed) / NANOS) as _)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn time(to: *mut time_t) -> time_t {
    // SAFETY: the caller keeps this same function's contract.
    unsafe {
        let Some(now) = second() else { return real::time(to) };
        if let Some(to) = to.as_mut() {
            *to = now;
        }
        now
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nanosleep(length: *const timespec, left: *mut timespec) -> c_int {
    // SAFETY: the caller keeps this same function's contract.
    across(|| unsafe { real::nanosleep(length, left) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_nanosleep(
    clock: clockid_t,
    flags: c_int,
    length: *const timespec,
    left: *mut timespec,
) -> c_int {
    // SAFETY: the caller keeps this same function's contract.
    across(|| unsafe { real::clock_nanosleep(clock, flags, length, left) })
}
