//! The C library's own functions, which this library hides from everyone else.

use std::ffi::{c_char, c_int};

use libc::{fd_set, nfds_t, pollfd, sockaddr, socklen_t, timeval};

tunic_dlsym::hidden! {
    fn dup(fd: c_int) -> c_int;
    fn dup2(fd: c_int, new: c_int) -> c_int;
    fn dup3(fd: c_int, new: c_int, flags: c_int) -> c_int;
    fn getnameinfo(
        address: *const sockaddr, len: socklen_t, name: *mut c_char, name_len: socklen_t,
        service: *mut c_char, service_len: socklen_t, flags: c_int
    ) -> c_int;
    fn poll(fds: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int;
    fn select(
        count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set,
        timeout: *mut timeval
    ) -> c_int;
}
