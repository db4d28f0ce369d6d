//! The few calls into `ring` that several modules share.

use ring::digest::{Context, SHA256};
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use zeroize::Zeroizing;

use crate::Hex;

/// SHA-256 of the parts, joined. Callers start with a label and keep the joins unambiguous.
pub fn sha256(parts: &[&[u8]]) -> [u8; 32] {
    let mut context = Context::new(&SHA256);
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

/// An Ed25519 private key.
pub struct SigningKey(pub Zeroizing<[u8; 32]>);

impl SigningKey {
    pub fn generate() -> Self {
        Self(Zeroizing::new(random()))
    }

    pub fn public(&self) -> Hex<32> {
        Hex(prefix(self.pair().public_key().as_ref()))
    }

    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        prefix(self.pair().sign(message).as_ref())
    }

    #[expect(clippy::expect_used, reason = "only the length of a seed can be wrong")]
    fn pair(&self) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&*self.0).expect("any 32 bytes are a seed")
    }
}

/// Whether `signature` is `key`'s Ed25519 signature of `message`.
pub fn is_signed(key: &Hex<32>, message: &[u8], signature: &[u8; 64]) -> bool {
    UnparsedPublicKey::new(&ED25519, key.0).verify(message, signature).is_ok()
}
