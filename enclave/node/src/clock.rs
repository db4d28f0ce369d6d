//! The trusted clock of this process, which the C library's time functions read.
//!
//! A signed policy switches it on, and nothing switches it off. While it cannot vouch for the
//! time, every thread that asks waits. When it gives up, the process ends.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use libc::{CLOCK_MONOTONIC, clockid_t};
use tunic_attest::{Policy, Role};
use tunic_dlsym::host_clock;
use tunic_trusted_path::{ClientKey, Clock, Firmware, Health, PathFault, SECOND};

use crate::inputs;

/// Spares a process on its host's clock the lock.
static IS_ON: AtomicBool = AtomicBool::new(false);
static RUNNING: Mutex<Option<Running>> = Mutex::new(None);

struct Running {
    clock: Clock,
    /// Makes the monotonic clock go on from where the host's stood.
    monotonic_origin: u64,
}

/// From when a time counts.
#[derive(Clone, Copy, Debug)]
pub enum Since {
    /// From 1970.
    Epoch,
    /// From the origin of the monotonic clock.
    Origin,
}

fn running() -> MutexGuard<'static, Option<Running>> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The trusted time in nanoseconds, interpolated with the host's clock `counter`. `None` only in
/// a process whose clock has never been on.
#[inline]
pub fn read(since: Since, counter: clockid_t) -> Option<u64> {
    let mut running = IS_ON.load(Ordering::Acquire).then(running)?;
    let Running { clock, monotonic_origin } = running.as_mut()?;
    let time = clock.now(host_clock::read(counter)).unwrap_or_else(|fault| stop(&fault));
    Some(match since {
        Since::Epoch => time,
        Since::Origin => time.wrapping_sub(*monotonic_origin),
    })
}

/// The trusted time in seconds, if the clock is on. It has no thread, so a program that does not
/// [`read`] it must call this often, or nothing renews its anchor or notices its loss.
pub fn tend() -> Option<u64> {
    read(Since::Epoch, CLOCK_MONOTONIC).map(|time| time / SECOND)
}

/// The time in seconds from a new reading, for a decision that must not rest on interpolation.
pub fn fresh() -> Option<u64> {
    Some(running().as_mut()?.clock.renew().unwrap_or_else(|fault| stop(&fault)) / SECOND)
}

/// The clock's state, if it is on.
pub fn health() -> Option<Health> {
    running().as_ref()?.clock.health()
}

/// Puts the clock under `policy`, if that demands it in `role`. Returns whether it has a new
/// anchor. After an error, it is as it was.
pub(crate) fn follow(folder: &Path, policy: &Policy, role: Role) -> Result<bool> {
    let Some((path, terms)) = policy.trusted_path.as_ref().zip(policy.clock_for(role)) else {
        return Ok(false);
    };
    let follow = || {
        if let Some(same) = running().as_ref().filter(|running| running.clock.terms() == terms) {
            same.clock.measured().appraise(path)?;
            return Ok(false);
        }
        let firmware = Firmware::attach(inputs::daemon(folder)?, path, ClientKey::generate())?;
        let mut clock = Clock::start(firmware, terms.clone(), policy.issued)?;
        let mut running = running();
        *running = Some(match &*running {
            Some(earlier) => Running { clock: clock.continuing(&earlier.clock)?, ..*earlier },
            None => {
                let time = clock.renew()?;
                let monotonic_origin = time.wrapping_sub(host_clock::read(CLOCK_MONOTONIC));
                Running { clock, monotonic_origin }
            }
        });
        IS_ON.store(true, Ordering::Release);
        anyhow::Ok(true)
    };
    let version = policy.version;
    follow().with_context(|| format!("policy version {version} demands the firmware's clock"))
}

/// Whether `error` comes from the daemon or a source of time, which may be back later.
pub(crate) fn is_outage(error: &anyhow::Error) -> bool {
    use PathFault::{Daemon, Delayed, Roughtime, Rtc, Unanchored, Vague};
    matches!(
        error.downcast_ref(),
        Some(Daemon(_) | Delayed | Roughtime(_) | Rtc(_) | Unanchored | Vague { .. })
    )
}

/// Ends as a kill would, which a node survives. The program's log and its exit handlers may ask the
/// time, and it may have closed standard output.
fn stop(fault: &PathFault) -> ! {
    writeln!(io::stderr(), "[err] Tunic: the trusted clock is lost: {fault}").ok();
    // SAFETY: this only ends the process.
    unsafe { libc::_exit(1) }
}
