//! Keeps session tickets from under a key that everyone knows.
//!
//! lighttpd's unused slots for ticket keys are all zeros, their dates too. A hostile host can set
//! the clock to 1970, where such a slot counts as current, and would then read the secrets in each
//! ticket, or forge one. So no ticket is made or taken under a key whose name is all zeros.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use openssl_sys::{SSL, SSL_CTX};

use super::next::{self, KeyName, TicketCallback};

/// To OpenSSL: send no ticket, or ignore this one.
const NO_KEY: c_int = 0;

static LIGHTTPDS: OnceLock<TicketCallback> = OnceLock::new();

#[unsafe(no_mangle)]
unsafe extern "C" fn SSL_CTX_set_tlsext_ticket_key_evp_cb(
    context: *mut SSL_CTX,
    callback: TicketCallback,
) -> c_int {
    LIGHTTPDS.get_or_init(|| callback);
    // SAFETY: the context is the caller's.
    unsafe { next::SSL_CTX_set_tlsext_ticket_key_evp_cb(context, choose_key) }
}

unsafe extern "C" fn choose_key(
    handshake: *mut SSL,
    name: *mut KeyName,
    iv: *mut u8,
    cipher: *mut c_void,
    mac: *mut c_void,
    is_new: c_int,
) -> c_int {
    let Some(choose) = LIGHTTPDS.get() else { return NO_KEY };
    // SAFETY: these are OpenSSL's arguments, and once there is a key, `name` holds its name.
    unsafe {
        match choose(handshake, name, iv, cipher, mac, is_new) {
            1.. if *name == KeyName::default() => NO_KEY,
            answer => answer,
        }
    }
}
