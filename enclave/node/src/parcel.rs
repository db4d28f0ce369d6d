//! Keys on their way into an enclave, encrypted with HPKE (RFC 9180) to a key in its evidence.

use anyhow::{Context, Result, anyhow, ensure};
use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use serde::{Deserialize, Serialize};
use tunic_attest::{
    Attested, Evidence, Expect, ExpectOffer, Hex, Measurement, Offer, Origin, Passphrase, Platform,
    Purpose, Reader, Role, Verifier, X25519Key,
};

use crate::{Files, Identity, Secret, files};

const MAGIC: &[u8] = b"TUNICPCL";
const FORMAT: u8 = 1;
const INFO: &[u8] = b"tunic parcel v1";
const ENCAPSULATED_KEY_LEN: usize = 32;

type Suite = X25519HkdfSha256;

/// What a parcel holds.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Contents {
    /// A node's state. It counts only if an enclave vouches for the parcel.
    State(Box<State>),
    /// Keys that have been outside an enclave.
    Import {
        /// As [`crate::keys`] names them.
        keys: Files,
        /// For an encrypted master key.
        passphrase: Option<Secret>,
    },
}

/// All that a successor needs.
#[derive(Serialize, Deserialize)]
pub struct State {
    pub(crate) origin: Origin,
    pub(crate) identity: Identity,
    pub(crate) policy: Secret,
    pub(crate) keys: Files,
    pub(crate) data: Files,
    /// Older releases send none.
    #[serde(default)]
    pub(crate) passphrase: Option<Passphrase>,
    #[serde(default)]
    pub(crate) tunnel_key: Option<crate::tunnel::Key>,
    #[serde(default)]
    pub(crate) onion_keys: Vec<crate::confined::OnionKey>,
}

/// An enclave whose offer is verified. Nothing else can be sent a parcel.
pub struct Receiver {
    pub(crate) attested: Attested<Offer>,
}

impl Receiver {
    /// Checks that `offer` comes from an enclave that `verifier` accepts in `role`.
    pub fn verify(offer: &Evidence, role: Role, verifier: &Verifier, now: u64) -> Result<Self> {
        Ok(Self { attested: verifier.verify(offer, &peer_in(&role, ExpectOffer), now)? })
    }

    /// Its build, if the CPU that we run on vouches that no other can open the parcel. Unlike its
    /// quote, this rests on no policy.
    pub(crate) fn build_on_this_cpu(&self, platform: &dyn Platform) -> Result<Option<Measurement>> {
        let Attested { claims, bound: offer, .. } = &self.attested;
        let Some(proof) = &offer.local_proof else { return Ok(None) };
        Ok(proof.holder(platform, claims.role, &offer.receive_key)?)
    }

    /// Encrypts `contents` to it.
    pub fn seal(&self, contents: &Contents) -> Result<Parcel> {
        let key = self.attested.bound.receive_key;
        let plaintext = Secret::from(serde_json::to_vec(contents)?);
        let (encapsulated, ciphertext) = <Suite as Kem>::PublicKey::from_bytes(&key.0)
            .and_then(|key| {
                hpke::single_shot_seal::<ChaCha20Poly1305, HkdfSha256, Suite>(
                    &OpModeS::Base,
                    &key,
                    INFO,
                    &plaintext,
                    &[],
                )
            })
            .map_err(|error| anyhow!("cannot encrypt the parcel: {error}"))?;
        Ok(Parcel { evidence: None, sealed: [&encapsulated.to_bytes()[..], &ciphertext].concat() })
    }
}

/// Encrypted contents.
pub struct Parcel {
    /// The sender's, with the parcel's digest among its claims. An import has none.
    pub(crate) evidence: Option<Evidence>,
    /// The encapsulated key, then the ciphertext.
    sealed: Vec<u8>,
}

impl Parcel {
    /// The most that a parcel may weigh.
    pub const MAX_LEN: usize = 128 << 20;

    pub(crate) fn open(&self, receive_seed: &[u8]) -> Result<Contents> {
        let (encapsulated, ciphertext) = self.sealed.split_at(ENCAPSULATED_KEY_LEN);
        let (key, _) = Suite::derive_keypair(receive_seed);
        let plaintext = <Suite as Kem>::EncappedKey::from_bytes(encapsulated)
            .and_then(|encapsulated| {
                hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, Suite>(
                    &OpModeR::Base,
                    &key,
                    &encapsulated,
                    INFO,
                    ciphertext,
                    &[],
                )
            })
            .map(Secret::from)
            .ok()
            .context(
                "the parcel is damaged, used already, or for another node; make a new offer and \
                 a new parcel",
            )?;
        // serde's own message could quote a key.
        serde_json::from_slice(&plaintext).ok().context("the parcel's contents are malformed")
    }

    pub(crate) fn digest(&self) -> Hex<32> {
        files::sha256(&self.sealed)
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
pub(crate) fn receive_key(receive_seed: &[u8]) -> X25519Key {
    X25519Key(Suite::derive_keypair(receive_seed).1.to_bytes().into())
}

/// What each side of a transfer demands of the other.
pub(crate) fn peer_in<B>(role: &Role, binding: B) -> Expect<'_, B> {
    let roles = std::slice::from_ref(role);
    Expect { program: role.program(), roles, binding, purpose: Purpose::Transfer }
}
