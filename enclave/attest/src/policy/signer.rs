//! Making and signing policies.

use zeroize::Zeroizing;

use super::file::FORMAT;
use super::{AttestationRoot, KeySet, Policy, PolicyFile, Release, Signatures, SignedPolicy};
use crate::crypto::SigningKey;
use crate::{Check, Hex, Measurement, Refusal};

const KEY_FILE_TAG: &str = "tunic-policy-secret-key-1 ";

/// One signer's private key.
pub struct PolicyKey(SigningKey);

impl PolicyKey {
    /// Makes a fresh key.
    pub fn generate() -> Self {
        Self(SigningKey::generate())
    }

    /// The key that a [`KeySet`] lists.
    pub fn public(&self) -> Hex<32> {
        self.0.public()
    }

    /// The key with this Ed25519 seed.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey(Zeroizing::new(*seed)))
    }

    /// The Ed25519 seed, to be kept secret.
    pub fn seed(&self) -> &[u8; 32] {
        &self.0.0
    }

    /// One line of text, to be kept secret.
    pub fn to_file_bytes(&self) -> Zeroizing<Vec<u8>> {
        let seed = Zeroizing::new(hex::encode(self.0.0.as_slice()));
        Zeroizing::new([KEY_FILE_TAG.as_bytes(), seed.as_bytes(), b"\n"].concat())
    }

    /// Reads what [`to_file_bytes`](Self::to_file_bytes) wrote.
    pub fn from_file_bytes(bytes: &[u8]) -> Result<Self, Refusal> {
        let mut seed = Zeroizing::new([0; 32]);
        let digits = bytes.trim_ascii().strip_prefix(KEY_FILE_TAG.as_bytes()).unwrap_or_default();
        hex::decode_to_slice(digits, &mut *seed).map_err(|_| {
            Refusal::new(Check::Format, "not a secret key as `tunic policy keygen` makes them")
        })?;
        Ok(Self(SigningKey(seed)))
    }
}

impl Policy {
    /// Lists a build, with no end date.
    pub fn accept(&mut self, program: &str, measurement: Measurement) {
        let release = Release { measurement, until: None, note: String::new() };
        self.programs.entry(program.into()).or_default().push(release);
    }

    /// Trusts a simulated vendor instead of Intel.
    pub fn set_simulated_root(&mut self, der: impl AsRef<[u8]>) {
        self.attestation_root = AttestationRoot::Simulated(der.as_ref().to_vec());
    }
}

impl KeySet {
    /// A set in which `threshold` of `keys` must sign.
    pub fn new(threshold: u8, mut keys: Vec<Hex<32>>) -> Result<Self, Refusal> {
        keys.sort();
        let set = Self { threshold, keys, signatures: Signatures::new() };
        set.validate()?;
        Ok(set)
    }
}

impl PolicyFile {
    /// A file that nobody has signed yet.
    pub fn new(key_sets: Vec<KeySet>, policy: &Policy) -> Self {
        let body = serde_json::json!(policy).to_string();
        Self { tunic_policy: FORMAT, key_sets, body, signatures: Signatures::new() }
    }

    /// Adds what `key` has a say in: the body if it is in the last set, and the last change of
    /// signers if it is on either side of it. Returns whether it has any.
    pub fn sign(&mut self, key: &PolicyKey) -> bool {
        let public = key.public();
        let (body, rotation) = (self.body_message(), self.rotation_messages().pop());
        let Some((current, earlier)) = self.key_sets.split_last_mut() else { return false };
        let is_current = current.keys.contains(&public);
        let is_outgoing = earlier.last().is_some_and(|set| set.keys.contains(&public));
        if is_current {
            self.signatures.insert(public, Hex(key.0.sign(&body)));
        }
        let consents = is_outgoing || is_current && !earlier.is_empty();
        if let Some(message) = rotation.filter(|_| consents) {
            current.signatures.insert(public, Hex(key.0.sign(&message)));
        }
        is_current || is_outgoing
    }

    /// The form that [`parse`](Self::parse) reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        format!("{:#}\n", serde_json::json!(self)).into_bytes()
    }
}

impl SignedPolicy {
    /// Signs with a key that is the first and only signer. The same key gives the same root, so
    /// this makes later versions too. Whoever reads the bytes runs [`Policy::validate`].
    pub fn sign_first(policy: &Policy, key: &PolicyKey) -> Self {
        let set = KeySet { threshold: 1, keys: vec![key.public()], signatures: Signatures::new() };
        let mut file = PolicyFile::new(vec![set], policy);
        file.sign(key);
        Self::trusting(file.to_bytes(), &file, policy.clone())
    }
}
