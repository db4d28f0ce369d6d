//! Strings, keys and locks at the border with C.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tunic_attest::{Ed25519Key, Hex, RelayKeys, VotingKeys, X25519Key};

use crate::program::TorKeys;

/// A C string that the caller keeps alive, or null.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl Text {
    pub fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: only C makes a `Text`, and passes null or a string that outlives the call.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub fn get(&self) -> Option<Cow<'_, str>> {
        self.bytes().map(String::from_utf8_lossy)
    }
}

/// `bytes` up to its first NUL, for C to borrow.
pub fn c_string(bytes: impl AsRef<[u8]>) -> CString {
    let before_nul = bytes.as_ref().split(|&byte| byte == 0).next().unwrap_or_default();
    CString::new(before_nul).unwrap_or_default()
}

/// `text` for C to keep and free, or null.
pub fn give(text: Option<String>) -> *mut c_char {
    // SAFETY: `strdup` reads a terminated string that lives through the call.
    text.map_or(std::ptr::null_mut(), |text| unsafe { libc::strdup(c_string(text).as_ptr()) })
}

/// Nothing unwinds here, so no lock is ever poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `tunic_keys_t`.
#[repr(C)]
#[derive(Default)]
pub struct Keys {
    has_relay_keys: bool,
    rsa_identity: [u8; 20],
    ed25519_identity: [u8; 32],
    signing_key: [u8; 32],
    ntor_key: [u8; 32],
    has_voting_keys: bool,
    authority_identity: [u8; 20],
    vote_signing_key: [u8; 20],
}

impl Keys {
    pub fn get(&self) -> TorKeys {
        TorKeys {
            relay: self.has_relay_keys.then_some(RelayKeys {
                rsa_identity: Hex(self.rsa_identity),
                ed25519_identity: Ed25519Key(self.ed25519_identity),
                signing_key: Ed25519Key(self.signing_key),
                ntor_key: X25519Key(self.ntor_key),
            }),
            voting: self.has_voting_keys.then_some(VotingKeys {
                identity: Hex(self.authority_identity),
                signing_key: Hex(self.vote_signing_key),
            }),
        }
    }
}
