//! The C library's resolver makes its sockets behind the layer's back, so it would tell the host
//! each name. In a tunnel it is held to numbers.

use std::ffi::{CStr, c_char, c_int};

use libc::addrinfo;

use crate::join::has_joined;
use crate::real;

#[unsafe(no_mangle)]
unsafe extern "C" fn getaddrinfo(
    name: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    list: *mut *mut addrinfo,
) -> c_int {
    // SAFETY: the caller keeps this same function's contract, and zeros are valid hints.
    unsafe {
        if !has_joined() {
            return real::getaddrinfo(name, service, hints, list);
        }
        let mut hints = hints.as_ref().copied().unwrap_or(std::mem::zeroed());
        // Which families the host has says nothing about the tunnel.
        hints.ai_flags = hints.ai_flags & !libc::AI_ADDRCONFIG | libc::AI_NUMERICHOST;
        let loopback = if hints.ai_family == libc::AF_INET6 { c"::1" } else { c"127.0.0.1" };
        let is_localhost = !name.is_null() && CStr::from_ptr(name) == c"localhost";
        let name = if is_localhost { loopback.as_ptr() } else { name };
        real::getaddrinfo(name, service, &hints, list)
    }
}
