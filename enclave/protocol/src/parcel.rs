//! Keys on their way into an enclave, encrypted with HPKE (RFC 9180) to a key in its evidence.

use anyhow::{Context, Result, anyhow, ensure};
use hpke::{
    Deserializable, Kem, OpModeR, OpModeS, Serializable, single_shot_open, single_shot_seal,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tunic_attest::crypto::sha256;
use tunic_attest::{Attested, Evidence, Expect, ExpectOffer, Hex, Offer, Purpose, Reader};
use tunic_attest::{Role, Verifier, X25519Key};

use crate::{Files, Secret};

const MAGIC: &[u8] = b"TUNICPCL";
const FORMAT: u8 = 1;
const INFO: &[u8] = b"tunic parcel v1";
const ENCAPSULATED_KEY_LEN: usize = 32;

type Aead = hpke::aead::ChaCha20Poly1305;
type Kdf = hpke::kdf::HkdfSha256;
type Suite = hpke::kem::X25519HkdfSha256;

/// What a parcel holds. Only an enclave knows the form of a `State`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Contents<State = ()> {
    /// A node's state. It counts only if an enclave vouches for the parcel.
    State(State),
    /// Keys that have been outside an enclave.
    Import {
        /// By the names that the program gives them.
        keys: Files,
        /// For a key that is encrypted.
        passphrase: Option<Secret>,
    },
}

/// An enclave whose offer is verified. Nothing else can be sent a parcel.
pub struct Receiver {
    attested: Attested<Offer>,
}

impl Receiver {
    /// Checks that `offer` comes from an enclave that `verifier` accepts in `role`.
    pub fn verify(offer: &Evidence, role: Role, verifier: &Verifier, now: u64) -> Result<Self> {
        Ok(Self { attested: verifier.verify(offer, &peer_in(&role, ExpectOffer), now)? })
    }

    /// What it has shown of itself.
    pub fn attested(&self) -> &Attested<Offer> {
        &self.attested
    }

    /// Encrypts `contents` to it.
    pub fn seal(&self, contents: &Contents<impl Serialize>) -> Result<Parcel> {
        let key = self.attested.bound.receive_key;
        let plaintext = Secret::from(serde_json::to_vec(contents)?);
        let seal =
            |key| single_shot_seal::<Aead, Kdf, Suite>(&OpModeS::Base, &key, INFO, &plaintext, &[]);
        let sealed = <Suite as Kem>::PublicKey::from_bytes(&key.0).and_then(seal);
        let (encapsulated, ciphertext) =
            sealed.map_err(|error| anyhow!("cannot encrypt the parcel: {error}"))?;
        Ok(Parcel { evidence: None, sealed: [&encapsulated.to_bytes()[..], &ciphertext].concat() })
    }
}

/// Encrypted contents.
pub struct Parcel {
    /// The sender's, with the parcel's digest among its claims. An import has none.
    pub evidence: Option<Evidence>,
    /// The encapsulated key, then the ciphertext.
    sealed: Vec<u8>,
}

impl Parcel {
    /// The most that a parcel may weigh.
    pub const MAX_LEN: usize = 128 << 20;

    /// Decrypts it. That says nothing of who has made it.
    pub fn open<State: DeserializeOwned>(&self, receive_seed: &[u8]) -> Result<Contents<State>> {
        let (encapsulated, ciphertext) = self.sealed.split_at(ENCAPSULATED_KEY_LEN);
        let (key, _) = Suite::derive_keypair(receive_seed);
        let open = |kem| {
            single_shot_open::<Aead, Kdf, Suite>(&OpModeR::Base, &key, &kem, INFO, ciphertext, &[])
        };
        let opened = <Suite as Kem>::EncappedKey::from_bytes(encapsulated).and_then(open);
        let plaintext = opened.map(Secret::from).ok().context(
            "the parcel is damaged, used already, or for another node; make a new offer and a new \
             parcel",
        )?;
        // serde's own message could quote a key.
        serde_json::from_slice(&plaintext).ok().context("the parcel's contents are malformed")
    }

    /// What the sender's evidence names.
    pub fn digest(&self) -> Hex<32> {
        Hex(sha256(&[&self.sealed]))
    }

    /// The parcel as a file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let evidence = self.evidence.as_ref().map_or(&[][..], Evidence::as_bytes);
        [MAGIC, &[FORMAT], &(evidence.len() as u16).to_be_bytes(), evidence, &self.sealed].concat()
    }

    /// Reads a parcel's file.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        ensure!(reader.take(MAGIC.len()) == Some(MAGIC), "this is not a parcel");
        ensure!(reader.byte() == Some(FORMAT), "the parcel has an unknown format");
        let evidence = reader.counted().filter(|_| reader.0.len() > ENCAPSULATED_KEY_LEN);
        let evidence = evidence.context("the parcel is cut short")?;
        let evidence = (!evidence.is_empty()).then(|| Evidence::parse(evidence)).transpose()?;
        Ok(Self { evidence, sealed: reader.0.to_vec() })
    }
}

/// The public key that goes with `receive_seed`.
pub fn receive_key(receive_seed: &[u8]) -> X25519Key {
    X25519Key(Suite::derive_keypair(receive_seed).1.to_bytes().into())
}

/// What each side of a transfer demands of the other.
pub fn peer_in<B>(role: &Role, binding: B) -> Expect<'_, B> {
    let roles = std::slice::from_ref(role);
    Expect { program: role.program(), roles, binding, purpose: Purpose::Transfer }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_parcel_of_another_kind_or_format_is_not_read() {
        let bytes = Parcel { evidence: None, sealed: vec![0; 64] }.to_bytes();
        assert!(Parcel::parse(&bytes).is_ok());
        for (at, words) in [(0, "not a parcel"), (8, "unknown format")] {
            let mut other = bytes.clone();
            other[at] ^= 3;
            assert!(Parcel::parse(&other).err().unwrap().to_string().contains(words));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn random_bytes_never_open(tail in prop::collection::vec(any::<u8>(), 0..200)) {
            let parsed = Parcel::parse(&[&b"TUNICPCL\x01\0\0"[..], &tail].concat());
            prop_assert!(parsed.and_then(|parcel| parcel.open::<()>(&[1; 32])).is_err());
        }
    }
}
