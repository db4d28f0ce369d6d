//! Gives each handshake the node's key and certificate, in place of lighttpd's.
//!
//! A hostile host can:
//! - Offer an OpenSSL configuration that loads a provider or weakens the generator. None is read.
//! - Offer kernel TLS, to be handed each session's keys. No handshake that would use it goes on.

use std::ffi::{c_int, c_void};
use std::ptr;

use anyhow::{Result, ensure};
use foreign_types::ForeignTypeRef;
use openssl::ssl::SslRef;
use openssl_sys::{OPENSSL_init_ssl, SSL, SSL_CTX};

use super::life::SERVER;
use super::next::{self, CertificateCallback};

const OPENSSL_INIT_NO_LOAD_CONFIG: u64 = 0x80;
/// The node's thread may still use OpenSSL as the process ends.
const OPENSSL_INIT_NO_ATEXIT: u64 = 0x8_0000;
const SSL_OP_ENABLE_KTLS: u64 = 1 << 3;

unsafe extern "C" {
    fn SSL_get_options(handshake: *const SSL) -> u64;
    fn SSL_certs_clear(handshake: *mut SSL);
}

/// Must come before any other use of OpenSSL: the first decides whether it reads a configuration.
pub fn init_openssl() -> Result<()> {
    let options = OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT;
    // SAFETY: the settings may be null.
    ensure!(unsafe { OPENSSL_init_ssl(options, ptr::null()) } == 1, "OpenSSL does not start");
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn SSL_CTX_set_cert_cb(
    context: *mut SSL_CTX,
    _: Option<CertificateCallback>,
    _: *mut c_void,
) {
    // SAFETY: the context is the caller's, and our callback needs no argument.
    unsafe { next::SSL_CTX_set_cert_cb(context, present, ptr::null_mut()) }
}

unsafe extern "C" fn present(handshake: *mut SSL, _: *mut c_void) -> c_int {
    // SAFETY: OpenSSL lends us its handshake for this call.
    let (options, handshake) = unsafe {
        // After a HelloRetryRequest this runs again, and would add each issuer a second time.
        SSL_certs_clear(handshake);
        (SSL_get_options(handshake), SslRef::from_ptr_mut(handshake))
    };
    let server = SERVER.get().filter(|_| options & SSL_OP_ENABLE_KTLS == 0);
    server.is_some_and(|server| server.present(handshake).is_ok()).into()
}
