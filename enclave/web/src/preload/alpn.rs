//! Lets a `tcp` server agree to its back end's protocols. lighttpd knows only those of HTTP.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;

use openssl_sys::{
    OPENSSL_NPN_NEGOTIATED, SSL, SSL_CTX, SSL_TLSEXT_ERR_NOACK, SSL_TLSEXT_ERR_OK,
    SSL_select_next_proto,
};

use super::life::SERVER;
use super::next::{self, AlpnCallback};
use crate::Server;

/// Each name after its length, as in a handshake.
static PROTOCOLS: OnceLock<Vec<u8>> = OnceLock::new();

fn protocols() -> &'static [u8] {
    PROTOCOLS.get_or_init(|| {
        let names = SERVER.get().map(Server::alpn).unwrap_or_default();
        names.iter().flat_map(|name| [name.len() as u8].into_iter().chain(name.bytes())).collect()
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn SSL_CTX_set_alpn_select_cb(
    context: *mut SSL_CTX,
    lighttpds: AlpnCallback,
    argument: *mut c_void,
) {
    let callback = if protocols().is_empty() { lighttpds } else { choose };
    // SAFETY: the context is the caller's, and our callback needs no argument.
    unsafe { next::SSL_CTX_set_alpn_select_cb(context, callback, argument) }
}

/// A client that shares no protocol goes on without one: verifiers offer those of a browser.
unsafe extern "C" fn choose(
    _: *mut SSL,
    chosen: *mut *const u8,
    chosen_len: *mut u8,
    offered: *const u8,
    offered_len: c_uint,
    _: *mut c_void,
) -> c_int {
    let (ours, len) = (protocols().as_ptr(), protocols().len() as c_uint);
    // SAFETY: OpenSSL has checked the client's list, neither list is empty, and ours lasts.
    let found = unsafe {
        SSL_select_next_proto(chosen.cast(), chosen_len, ours, len, offered, offered_len)
    };
    if found == OPENSSL_NPN_NEGOTIATED { SSL_TLSEXT_ERR_OK } else { SSL_TLSEXT_ERR_NOACK }
}
