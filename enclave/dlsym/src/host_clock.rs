//! The host's clocks, in a program that hides the C library's names for them behind its own.

use core::ffi::{c_int, c_void};

use libc::{clockid_t, time_t, timespec, timeval};

crate::hidden! {
    fn clock_gettime(clock: clockid_t, to: *mut timespec) -> c_int;
    fn gettimeofday(to: *mut timeval, zone: *mut c_void) -> c_int;
    fn time(to: *mut time_t) -> time_t;
}

/// What the host says that `clock` shows, in nanoseconds. Nonsense gives another number, never an
/// error.
pub fn read(clock: clockid_t) -> u64 {
    let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { clock_gettime(clock, &mut now) };
    (now.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(now.tv_nsec as u64)
}
