//! Hashing, randomness and Ed25519 for all of Tunic, from `ring`.

use ring::digest::{Algorithm, Context, SHA256, SHA512};
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use zeroize::Zeroizing;

use crate::Ed25519Key;

/// SHA-256 of the parts, joined. Callers start with a label and keep the joins unambiguous.
pub fn sha256(parts: &[&[u8]]) -> [u8; 32] {
    digest(&SHA256, parts)
}

/// SHA-512 of the parts, joined.
pub fn sha512(parts: &[&[u8]]) -> [u8; 64] {
    digest(&SHA512, parts)
}

fn digest<const N: usize>(algorithm: &'static Algorithm, parts: &[&[u8]]) -> [u8; N] {
    let mut context = Context::new(algorithm);
    parts.iter().for_each(|part| context.update(part));
    prefix(context.finish().as_ref())
}

/// The first `N` bytes of a value that its algorithm makes at least that long.
pub fn prefix<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes[index])
}

/// Random bytes. Inside an enclave Gramine serves them from the CPU, not from the host.
#[expect(clippy::expect_used, reason = "nothing is safe to do without randomness")]
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system gives no random bytes");
    bytes
}

/// An Ed25519 private key, as its seed.
pub struct SigningKey(pub Zeroizing<[u8; 32]>);

impl SigningKey {
    /// Makes a fresh key.
    pub fn generate() -> Self {
        Self(Zeroizing::new(random()))
    }

    /// Its public half.
    pub fn public(&self) -> Ed25519Key {
        Ed25519Key(prefix(self.pair().public_key().as_ref()))
    }

    /// Its signature of `message`.
    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        prefix(self.pair().sign(message).as_ref())
    }

    #[expect(clippy::expect_used, reason = "only the length of a seed can be wrong")]
    fn pair(&self) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&*self.0).expect("any 32 bytes are a seed")
    }
}

impl Ed25519Key {
    /// Whether `signature` is this key's signature of `message`.
    pub fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(message, signature).is_ok()
    }
}
