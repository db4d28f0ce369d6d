//! The functions that this library hides: the socket layer's, or else the C library's or OpenSSL's.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::mode_t;
use openssl_sys::{SSL, SSL_CTX};

pub type Main = unsafe extern "C" fn(c_int, *mut *mut c_char, *mut *mut c_char) -> c_int;
pub type CertificateCallback = unsafe extern "C" fn(*mut SSL, *mut c_void) -> c_int;
pub type AlpnCallback = unsafe extern "C" fn(
    *mut SSL,
    *mut *const u8,
    *mut u8,
    *const u8,
    c_uint,
    *mut c_void,
) -> c_int;
pub type KeyName = [u8; 16];
pub type TicketCallback =
    unsafe extern "C" fn(*mut SSL, *mut KeyName, *mut u8, *mut c_void, *mut c_void, c_int) -> c_int;

tunic_dlsym::hidden! {
    fn __libc_start_main(
        main: Main, count: c_int, arguments: *mut *mut c_char,
        init: usize, fini: usize, loader_fini: usize, stack_end: usize
    ) -> c_int;
    fn epoll_create1(flags: c_int) -> c_int;
    fn open64(path: *const c_char, flags: c_int, mode: mode_t) -> c_int;
    fn stat64(path: *const c_char, to: *mut libc::stat64) -> c_int;
    fn fstat64(fd: c_int, to: *mut libc::stat64) -> c_int;
    fn read(fd: c_int, buffer: *mut c_void, len: usize) -> isize;
    fn write(fd: c_int, buffer: *const c_void, len: usize) -> isize;
    fn SSL_CTX_set_alpn_select_cb(
        context: *mut SSL_CTX, callback: AlpnCallback, argument: *mut c_void
    ) -> ();
    fn SSL_CTX_set_cert_cb(
        context: *mut SSL_CTX, callback: CertificateCallback, argument: *mut c_void
    ) -> ();
    fn SSL_CTX_set_tlsext_ticket_key_evp_cb(
        context: *mut SSL_CTX, callback: TicketCallback
    ) -> c_int;
}
