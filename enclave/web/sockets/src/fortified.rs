//! The checked forms of the calls that read.

use std::ffi::{c_int, c_void};

use libc::{sockaddr, socklen_t};

/// What `_FORTIFY_SOURCE` turns a call into, where the compiler knows the buffer's size.
macro_rules! fortified {
    ($name:ident = $plain:ident($($argument:ident: $type:ty),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            fd: c_int, buffer: *mut c_void, len: usize, size: usize $(, $argument: $type)*
        ) -> isize {
            if len > size {
                std::process::abort();
            }
            // SAFETY: the contracts are the same, and the plain name is the layer's.
            unsafe { libc::$plain(fd, buffer, len $(, $argument)*) }
        }
    };
}

fortified!(__read_chk = read());
fortified!(__recv_chk = recv(flags: c_int));
fortified!(__recvfrom_chk = recvfrom(flags: c_int, from: *mut sockaddr, from_len: *mut socklen_t));
