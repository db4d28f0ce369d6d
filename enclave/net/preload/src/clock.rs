//! The coarse clocks. tor reads one for every cell, which costs nanoseconds on Linux but a system
//! call under Gramine, and an exit in an enclave that may not use RDTSC.
//!
//! Linux advances these clocks once a tick. Here the tick is a busy helper's batch: a reading is
//! used again until the next. The time itself always comes from Gramine. A hostile host can stop
//! the batches, and so have a reading used [`MOST_USES`] times; it can do worse to Gramine's clock.
//! In a tunnel, a busy stack's round is a tick too.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use libc::{CLOCK_MONOTONIC_COARSE, CLOCK_REALTIME_COARSE, clockid_t, time_t, timespec};
use tunic_net::channel::Pulse;

use crate::real;

const MOST_USES: u64 = 512;
const NANOS: u64 = 1_000_000_000;

pub static PULSE: OnceLock<Pulse<'static>> = OnceLock::new();

/// The stack's round, or zero while it is not busy.
static ROUND: AtomicU64 = AtomicU64::new(0);

/// Names the round that lasts until the program's next wait, or none.
pub fn beat(round: Option<u64>) {
    ROUND.store(round.unwrap_or(0), Relaxed);
}

/// The program's monotonic clock, which under Gramine can go back.
pub fn monotonic() -> Duration {
    type Read = unsafe extern "C" fn(clockid_t, *mut timespec) -> c_int;
    // The compiler may bind a call by name to the function below, and so pass over the trusted
    // clock, which the program offers under the same name.
    // SAFETY: whoever has this name has this signature, and we have it if nobody else does.
    static READ: LazyLock<Read> = LazyLock::new(|| unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, c"clock_gettime".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Read>(address)
    });
    let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { READ(libc::CLOCK_MONOTONIC, &mut now) };
    Duration::from_secs(now.tv_sec as u64).saturating_add(Duration::from_nanos(now.tv_nsec as u64))
}

/// The last reading of one clock. It takes no lock, as signal handlers may ask the time.
struct Reading {
    nanos: AtomicU64,
    batch: AtomicU64,
    uses: AtomicU64,
}

impl Reading {
    const fn new() -> Self {
        Self { nanos: AtomicU64::new(0), batch: AtomicU64::new(0), uses: AtomicU64::new(0) }
    }

    #[inline(always)]
    fn get(&self, clock: clockid_t) -> Option<timespec> {
        let batch = match ROUND.load(Relaxed) {
            0 => PULSE.get()?.batch(),
            round => Some(!round),
        };
        // A count that is lost between threads costs less than a locked addition.
        let uses = self.uses.load(Relaxed);
        self.uses.store(uses + 1, Relaxed);
        if batch != Some(self.batch.load(Relaxed)) || uses >= MOST_USES {
            self.renew(clock, batch)?;
        }
        let nanos = self.nanos.load(Relaxed);
        Some(timespec { tv_sec: (nanos / NANOS) as _, tv_nsec: (nanos % NANOS) as _ })
    }

    #[cold]
    fn renew(&self, clock: clockid_t, batch: Option<u64>) -> Option<()> {
        let before = self.nanos.load(Relaxed);
        let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a local.
        (unsafe { real::clock_gettime(clock, &mut now) } == 0).then_some(())?;
        let seconds = u64::try_from(now.tv_sec).ok()?;
        let now = seconds.checked_mul(NANOS)?.checked_add(now.tv_nsec.try_into().ok()?)?;
        // Of two threads that read at once, both return the winner's, so time never goes back.
        self.nanos.compare_exchange(before, now, Relaxed, Relaxed).ok();
        self.batch.store(batch.unwrap_or(0), Relaxed);
        self.uses.store(1, Relaxed);
        Some(())
    }
}

static MONOTONIC: Reading = Reading::new();
static REALTIME: Reading = Reading::new();

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, to: *mut timespec) -> c_int {
    let reading = match clock {
        CLOCK_MONOTONIC_COARSE => MONOTONIC.get(clock),
        CLOCK_REALTIME_COARSE => REALTIME.get(clock),
        _ => None,
    };
    // SAFETY: the caller keeps this same function's contract.
    unsafe {
        match reading.zip(to.as_mut()) {
            Some((now, to)) => *to = now,
            None => return real::clock_gettime(clock, to),
        }
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn time(to: *mut time_t) -> time_t {
    // SAFETY: the caller keeps this same function's contract.
    unsafe {
        let Some(now) = REALTIME.get(CLOCK_REALTIME_COARSE) else { return real::time(to) };
        if let Some(to) = to.as_mut() {
            *to = now.tv_sec;
        }
        now.tv_sec
    }
}
