//! Keeps glibc's resolver from asking for an address's name outside the tunnel.

use std::ffi::{c_char, c_int};

use libc::{sockaddr, socklen_t};
use tunic_sockets::has_joined;

use crate::real;

#[unsafe(no_mangle)]
unsafe extern "C" fn getnameinfo(
    address: *const sockaddr,
    len: socklen_t,
    name: *mut c_char,
    name_len: socklen_t,
    service: *mut c_char,
    service_len: socklen_t,
    flags: c_int,
) -> c_int {
    let flags = if has_joined() { flags | libc::NI_NUMERICHOST } else { flags };
    // SAFETY: the caller keeps this same function's contract.
    unsafe { real::getnameinfo(address, len, name, name_len, service, service_len, flags) }
}
