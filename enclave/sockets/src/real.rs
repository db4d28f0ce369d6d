//! The C library's own functions, which this library hides from everyone else.

use std::ffi::{c_char, c_int, c_ulong};

use libc::{addrinfo, epoll_event, ifaddrs, nfds_t, pollfd, sigset_t, timespec};

pub use crate::setup::hidden::*;

tunic_dlsym::hidden! {
    fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int;
    fn close(fd: c_int) -> c_int;
    fn fcntl(fd: c_int, command: c_int, argument: usize) -> c_int;
    fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_int) -> c_int;
    fn clock_gettime(clock: libc::clockid_t, to: *mut timespec) -> c_int;
    fn time(to: *mut libc::time_t) -> libc::time_t;
    fn nanosleep(length: *const timespec, left: *mut timespec) -> c_int;
    fn clock_nanosleep(
        clock: libc::clockid_t, flags: c_int, length: *const timespec, left: *mut timespec
    ) -> c_int;
    fn getifaddrs(list: *mut *mut ifaddrs) -> c_int;
    fn getaddrinfo(
        name: *const c_char, service: *const c_char, hints: *const addrinfo,
        list: *mut *mut addrinfo
    ) -> c_int;
    fn epoll_create1(flags: c_int) -> c_int;
    fn epoll_ctl(epoll: c_int, operation: c_int, fd: c_int, event: *mut epoll_event) -> c_int;
    fn epoll_pwait(
        epoll: c_int, events: *mut epoll_event, limit: c_int, timeout: c_int, mask: *const sigset_t
    ) -> c_int;
    fn poll(fds: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int;
}
