//! A node's lasting keys under a passphrase.
//!
//! Locked keys are a set of [`Files`] like any other, with one file in place of all. So they are
//! stored and handed over as they are, and only what needs the keys themselves needs the
//! passphrase.
//!
//! ```text
//! "TUNICLCK" | version u8 = 1 | salt 16 | nonce 12 | AES-256-GCM of the files, as JSON
//! ```

use std::num::NonZeroU32;

use anyhow::{Context, Result, anyhow};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA512};
use tunic_attest::Reader;
use tunic_attest::crypto::random;
use tunic_protocol::{Files, Secret};
use zeroize::Zeroizing;

const LOCKED: &str = "locked";

const HEAD: &[u8] = b"TUNICLCK\x01";
const SALT_LEN: usize = 16;
/// A guess needs the sealed record too, so this is the second line of defence.
const ROUNDS: NonZeroU32 = NonZeroU32::MIN.saturating_add(210_000 - 1);

/// The key that a passphrase gives.
pub struct Lock {
    salt: [u8; SALT_LEN],
    key: Zeroizing<[u8; 32]>,
}

pub fn is_locked(keys: &Files) -> bool {
    keys.contains_key(LOCKED)
}

impl Lock {
    pub fn new(passphrase: &[u8]) -> Self {
        Self::derive(passphrase, random())
    }

    fn derive(passphrase: &[u8], salt: [u8; SALT_LEN]) -> Self {
        let mut key = Zeroizing::new([0; 32]);
        pbkdf2::derive(PBKDF2_HMAC_SHA512, ROUNDS, &salt, passphrase, &mut *key);
        Self { salt, key }
    }

    pub fn close(&self, keys: &Files) -> Result<Files> {
        let nonce: [u8; NONCE_LEN] = random();
        let mut text = Secret::from(serde_json::to_vec(keys)?);
        let unique = Nonce::assume_unique_for_key(nonce);
        let tag = self.cipher()?.seal_in_place_separate_tag(unique, Aad::from(HEAD), &mut text.0);
        let tag = tag.map_err(|_| anyhow!("cannot encrypt the keys"))?;
        let blob = [HEAD, &self.salt, &nonce, &text, tag.as_ref()].concat();
        Ok(Files::from([(LOCKED.into(), blob.into())]))
    }

    /// The lock and the keys, or `None` for a wrong passphrase.
    pub fn open(locked: &Files, passphrase: &[u8]) -> Result<Option<(Self, Files)>> {
        let parts = || {
            let mut reader = Reader(locked.get(LOCKED)?.strip_prefix(HEAD)?);
            Some((reader.array()?, reader.array()?, Secret::from(reader.0.to_vec())))
        };
        let (salt, nonce, mut text) = parts().context("the locked keys have an unknown format")?;
        let lock = Self::derive(passphrase, salt);
        let nonce = Nonce::assume_unique_for_key(nonce);
        let Ok(json) = lock.cipher()?.open_in_place(nonce, Aad::from(HEAD), &mut text.0) else {
            return Ok(None);
        };
        // serde's own message could quote a key.
        let keys = serde_json::from_slice(json).ok().context("the locked keys are malformed")?;
        Ok(Some((lock, keys)))
    }

    fn cipher(&self) -> Result<LessSafeKey> {
        let key = UnboundKey::new(&AES_256_GCM, &*self.key);
        key.map(LessSafeKey::new).map_err(|_| anyhow!("the passphrase's key is unusable"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys() -> Files {
        let file = |name: &str| (name.to_string(), format!("secret {name}").into_bytes().into());
        Files::from(["keys/a", "keys/b"].map(file))
    }

    #[test]
    fn only_the_passphrase_opens_unaltered_keys() {
        let mut locked = Lock::new(b"correct horse").close(&keys()).unwrap();
        assert!(is_locked(&locked) && locked.len() == 1);
        assert!(Lock::open(&locked, b"correct horse").unwrap().unwrap().1 == keys());
        assert!(Lock::open(&locked, b"correct hors").unwrap().is_none());
        locked.get_mut(LOCKED).unwrap().0[50] ^= 1;
        assert!(Lock::open(&locked, b"correct horse").unwrap().is_none());
    }
}
