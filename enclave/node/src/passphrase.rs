//! A node's lasting keys under a passphrase. docs/formats.md has the bytes.
//!
//! Locked keys are a set of [`Files`] like any other, with one file in place of all. So they are
//! stored and handed over as they are, and only what needs the keys themselves needs the
//! passphrase.
//!
//! The host can watch which pages Argon2id touches, and that depends on the passphrase. It depends
//! on the salt too, which is sealed with the keys, so the host can test no guess against it. A
//! hostile parcel can bring a known salt, which spares a guesser all but the first half pass.

use std::num::NonZeroU32;

use anyhow::{Context, Result, anyhow};
use argon2::{Algorithm, Argon2, Block, Params, Version};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA512};
use tunic_attest::Reader;
use tunic_attest::crypto::random;
use tunic_protocol::{Files, Secret};
use zeroize::Zeroizing;

const LOCKED: &str = "locked";
const SALT_LEN: usize = 16;

/// Release 0.1.0 writes this version, under PBKDF2. It is only read.
const VERSION_1: &[u8] = b"TUNICLCK\x01";
const ROUNDS: NonZeroU32 = NonZeroU32::MIN.saturating_add(210_000 - 1);

/// With [`COST`]. No other is read, or a parcel could make guesses cheap, or fill the enclave.
const VERSION_2: &[u8] = b"TUNICLCK\x02\0\x40\x03";
/// MiB and passes. With the lanes, RFC 9106's choice for little memory: it fits the 93 MiB that
/// the smallest CPUs protect without paging.
const COST: (u32, u32) = (64, 3);
const LANES: u32 = 4;

/// The key that a passphrase gives.
pub struct Lock {
    /// The version, the cost and the salt. They are the associated data.
    head: Vec<u8>,
    key: Zeroizing<[u8; 32]>,
}

pub fn is_locked(keys: &Files) -> bool {
    keys.contains_key(LOCKED)
}

/// Whether `keys` are locked as release 0.1.0 does it, which knows no other way.
pub fn is_version_1(keys: &Files) -> bool {
    keys.get(LOCKED).is_some_and(|blob| blob.starts_with(VERSION_1))
}

impl Lock {
    pub fn new(passphrase: &[u8]) -> Result<Self> {
        Self::derive(passphrase, &random())
    }

    fn derive(passphrase: &[u8], salt: &[u8; SALT_LEN]) -> Result<Self> {
        let unusable = |error| anyhow!("cannot derive a key from the passphrase: {error}");
        let params = Params::new(COST.0 << 10, COST.1, LANES, None).map_err(unusable)?;
        // The library's own memory would be freed unwiped.
        let mut memory = Zeroizing::new(vec![Block::new(); params.block_count()]);
        let mut key = Zeroizing::new([0; 32]);
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password_into_with_memory(passphrase, salt, &mut *key, &mut *memory)
            .map_err(unusable)?;
        Ok(Self { head: [VERSION_2, salt].concat(), key })
    }

    pub fn close(&self, keys: &Files) -> Result<Files> {
        let nonce: [u8; NONCE_LEN] = random();
        let mut text = Secret::from(serde_json::to_vec(keys)?);
        let (unique, head) = (Nonce::assume_unique_for_key(nonce), Aad::from(&self.head));
        let tag = self.cipher()?.seal_in_place_separate_tag(unique, head, &mut text.0);
        let tag = tag.map_err(|_| anyhow!("cannot encrypt the keys"))?;
        let blob = [&self.head[..], &nonce, &text, tag.as_ref()].concat();
        Ok(Files::from([(LOCKED.into(), blob.into())]))
    }

    /// The keys and a lock of today's version, or `None` for a wrong passphrase.
    pub fn open(locked: &Files, passphrase: &[u8]) -> Result<Option<(Self, Files)>> {
        let is_old = is_version_1(locked);
        let parts = || {
            let version = if is_old { VERSION_1 } else { VERSION_2 };
            let mut reader = Reader(locked.get(LOCKED)?.strip_prefix(version)?);
            Some((reader.array()?, reader.array()?, Secret::from(reader.0.to_vec())))
        };
        let (salt, nonce, mut text): ([u8; SALT_LEN], _, _) =
            parts().context("the locked keys have an unknown format")?;
        let lock = if is_old {
            let mut key = Zeroizing::new([0; 32]);
            pbkdf2::derive(PBKDF2_HMAC_SHA512, ROUNDS, &salt, passphrase, &mut *key);
            Self { head: VERSION_1.into(), key }
        } else {
            Self::derive(passphrase, &salt)?
        };
        let (nonce, head) = (Nonce::assume_unique_for_key(nonce), Aad::from(&lock.head));
        let Ok(json) = lock.cipher()?.open_in_place(nonce, head, &mut text.0) else {
            return Ok(None);
        };
        // serde's own message could quote a key.
        let keys = serde_json::from_slice(json).ok().context("the locked keys are malformed")?;
        Ok(Some((if is_old { Self::new(passphrase)? } else { lock }, keys)))
    }

    fn cipher(&self) -> Result<LessSafeKey> {
        let key = UnboundKey::new(&AES_256_GCM, &*self.key);
        key.map(LessSafeKey::new).map_err(|_| anyhow!("the passphrase's key is unusable"))
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const PASSPHRASE: &[u8] = b"correct horse";

    pub fn keys() -> Files {
        let file = |name: &str| (name.to_string(), format!("secret {name}").into_bytes().into());
        Files::from(["keys/a", "keys/b"].map(file))
    }

    /// [`keys`], as release 0.1.0's code has locked them.
    pub fn version_1() -> Files {
        [(LOCKED.into(), include_bytes!("../fixtures/locked-0.1.0").to_vec().into())].into()
    }

    fn version_2() -> Files {
        Lock::new(PASSPHRASE).unwrap().close(&keys()).unwrap()
    }

    #[test]
    fn only_the_passphrase_opens_unaltered_keys() {
        let locked = version_2();
        assert!(is_locked(&locked) && locked.len() == 1);
        assert!(Lock::open(&locked, PASSPHRASE).unwrap().unwrap().1 == keys());
        assert!(Lock::open(&locked, b"correct hors").unwrap().is_none());
        // The salt, the nonce and the text.
        for at in [12, 28, 50] {
            let mut altered = locked.clone();
            altered.get_mut(LOCKED).unwrap().0[at] ^= 2;
            assert!(Lock::open(&altered, PASSPHRASE).unwrap().is_none(), "{at}");
        }
    }

    /// The expected key is from the reference implementation of Argon2.
    #[test]
    fn the_key_is_argon2id_at_the_documented_cost() {
        let lock = Lock::derive(PASSPHRASE, b"sixteen byte sal").unwrap();
        assert_eq!(lock.head, b"TUNICLCK\x02\0\x40\x03sixteen byte sal");
        let expected = "3e34b56cbdee3252bcff5feba3ebf59482797aae3987f17c0f1b8a6c967318e8";
        assert_eq!(tunic_attest::Hex(*lock.key).to_string(), expected);
    }

    #[test]
    fn another_cost_or_version_is_refused() {
        let mut locked = version_2();
        for head in [[2, 0, 1, 3], [2, 0, 64, 1], [2, 4, 1, 3], [2, 0, 64, 17], [3, 0, 64, 3]] {
            locked.get_mut(LOCKED).unwrap().0[8..12].copy_from_slice(&head);
            let error = Lock::open(&locked, PASSPHRASE).err().unwrap().to_string();
            assert!(error.contains("unknown format"), "{error}");
        }
    }
}
