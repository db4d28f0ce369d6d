//! The C library's time functions, answered by the trusted clock once it is on.
//!
//! The program's own names come before those of any library, preloaded or not. So tor, OpenSSL,
//! libevent and Rust's standard library all arrive here, on every platform. Until the clock is on,
//! each call goes to the next library: under Gramine, the socket layer.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::time::Duration;

use libc::{
    CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, CLOCK_MONOTONIC_RAW, CLOCK_REALTIME,
    CLOCK_REALTIME_COARSE, CLOCK_TAI, clockid_t, time_t, timespec, timeval,
};
use tunic_dlsym::host_clock;
use tunic_node::clock::{self, Since};

/// `None` while the clock is off, and for the clocks that count CPU time.
#[inline]
fn trusted(id: clockid_t) -> Option<timespec> {
    // A coarse clock is interpolated with a coarse one, which costs Gramine no system call.
    let time = Duration::from_nanos(match id {
        CLOCK_REALTIME | CLOCK_TAI => clock::read(Since::Epoch, CLOCK_MONOTONIC),
        CLOCK_REALTIME_COARSE => clock::read(Since::Epoch, CLOCK_MONOTONIC_COARSE),
        CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_BOOTTIME => {
            clock::read(Since::Origin, CLOCK_MONOTONIC)
        }
        CLOCK_MONOTONIC_COARSE => clock::read(Since::Origin, CLOCK_MONOTONIC_COARSE),
        _ => None,
    }?);
    Some(timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(id: clockid_t, to: *mut timespec) -> c_int {
    // SAFETY: the caller keeps this same function's contract.
    unsafe {
        match trusted(id).zip(to.as_mut()) {
            Some((now, to)) => *to = now,
            None => return host_clock::clock_gettime(id, to),
        }
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gettimeofday(to: *mut timeval, zone: *mut c_void) -> c_int {
    // SAFETY: the caller keeps this same function's contract. Nobody here asks for the zone.
    unsafe {
        match trusted(CLOCK_REALTIME).zip(to.as_mut()) {
            Some((now, to)) => *to = timeval { tv_sec: now.tv_sec, tv_usec: now.tv_nsec / 1000 },
            None => return host_clock::gettimeofday(to, zone),
        }
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn time(to: *mut time_t) -> time_t {
    // SAFETY: the caller keeps this same function's contract.
    unsafe {
        // At 0 or before, tor's replay caches would take every cell for new.
        let hosts = || host_clock::time(ptr::null_mut()).max(1);
        let now = trusted(CLOCK_REALTIME_COARSE).map_or_else(hosts, |now| now.tv_sec);
        if let Some(to) = to.as_mut() {
            *to = now;
        }
        now
    }
}

/// Takes a new reading, if the clock is on. A host that stops its counter could otherwise have a
/// quiet node judge a newcomer by an old time.
#[unsafe(no_mangle)]
extern "C" fn tunic_clock_renew() {
    clock::fresh();
}

/// The clock's metrics; none while it is off.
pub fn metrics() -> String {
    let host_time = host_clock::read(CLOCK_REALTIME);
    clock::health().map(|health| health.metrics(host_time)).unwrap_or_default()
}
