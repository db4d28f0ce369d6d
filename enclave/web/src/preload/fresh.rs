//! True figures for the host's files under Gramine.
//!
//! Gramine keeps the size that a file had when it first saw it, and gives it no date. lighttpd
//! would cut a file that has grown, and tell browsers for ever that nothing has changed. Reads do
//! reach the host, so the size is found by reading, and the date is now. lighttpd asks about a file
//! once a second at most.

use std::ffi::{c_char, c_int};

use libc::{O_CLOEXEC, O_NONBLOCK, O_RDONLY, S_IFMT, S_IFREG, stat64};

use super::next;

/// A host that never ends a file gets no more reads than it takes to reach this.
const MAX_SIZE: i64 = 1 << 50;

/// Corrects what `stat` has said of `path`, and returns as it does.
pub unsafe fn by_path(path: *const c_char, figures: &mut stat64) -> c_int {
    if figures.st_mode & S_IFMT != S_IFREG {
        return 0;
    }
    // SAFETY: the caller gives a terminated string, and the descriptor is ours.
    unsafe {
        let fd = next::open64(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC, 0);
        if fd < 0 {
            return -1;
        }
        let result = by_descriptor(fd, figures);
        libc::close(fd);
        result
    }
}

/// Corrects what `fstat` has said of `fd`, and returns as it does.
pub fn by_descriptor(fd: c_int, figures: &mut stat64) -> c_int {
    if figures.st_mode & S_IFMT != S_IFREG {
        return 0;
    }
    let Some(size) = size(fd, figures.st_size.clamp(0, MAX_SIZE)) else { return -1 };
    figures.st_size = size;
    (figures.st_mtime, figures.st_mtime_nsec) = (crate::now() as i64, 0);
    0
}

/// One read confirms the `guess`. Otherwise the end is found by bisection.
fn size(fd: c_int, guess: i64) -> Option<i64> {
    let read_two = |at: i64| {
        // SAFETY: the buffer has two bytes.
        let count = unsafe { libc::pread64(fd, [0u8; 2].as_mut_ptr().cast(), 2, at) };
        (count >= 0).then_some(count)
    };
    // The size lies between these two, and may be either.
    let (mut least, mut most) = (0, MAX_SIZE);
    let mut at = (guess - 1).max(0);
    while least < most {
        match read_two(at)? {
            0 => most = at,
            1 => return Some(at + 1),
            _ => least = at + 2,
        }
        at = (least + (most - least) / 2).min(least.saturating_mul(2));
    }
    Some(least)
}
