//! Gramine has no `pwritev`, with which lighttpd puts a body aside for a slow peer.

use std::ffi::c_int;

use libc::{iovec, off64_t};

#[unsafe(no_mangle)]
unsafe extern "C" fn pwritev64(fd: c_int, parts: *const iovec, count: c_int, at: off64_t) -> isize {
    let mut total = 0;
    for number in 0..usize::try_from(count).unwrap_or(0) {
        // SAFETY: the caller has `count` parts there, each with as many bytes as it says.
        let (written, len) = unsafe {
            let part = *parts.add(number);
            (libc::pwrite64(fd, part.iov_base, part.iov_len, at + total as off64_t), part.iov_len)
        };
        if written < 0 {
            return if total > 0 { total } else { -1 };
        }
        total += written;
        if (written as usize) < len {
            break;
        }
    }
    total
}
