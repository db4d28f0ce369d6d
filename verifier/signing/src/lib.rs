//! Drafting and signing policies. An enclave only reads them, so none links this.

mod sense;

use std::collections::BTreeMap;

use tunic_attest::crypto::SigningKey;
use tunic_attest::policy::{BirthMinimum, KeySet, PolicyFile, Release, Signatures};
use tunic_attest::{AttestationRoot, Check, Ed25519Key, Hex, Measurement, Policy, Refusal};
use tunic_attest::{SignedPolicy, TcbStatus};
use zeroize::Zeroizing;

pub use sense::{check_machines, check_sense};

/// The statuses accepted unless someone says otherwise. Real servers are rarely `UpToDate`.
pub const DEFAULT_TCB_STATUSES: [TcbStatus; 2] =
    [TcbStatus::UpToDate, TcbStatus::SWHardeningNeeded];

const KEY_FILE_TAG: &str = "tunic-policy-secret-key-1 ";

/// One signer's private key.
pub struct PolicyKey(SigningKey);

impl PolicyKey {
    /// Makes a fresh key.
    pub fn generate() -> Self {
        Self(SigningKey::generate())
    }

    /// The key that a [`KeySet`] lists.
    pub fn public(&self) -> Ed25519Key {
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

    /// Adds what this key has a say in: the body if it is in the last set, and the last change of
    /// signers if it is on either side of it. Returns whether it has any.
    pub fn sign(&self, file: &mut PolicyFile) -> bool {
        let public = self.public();
        let (body, rotation) = (file.body_message(), file.rotation_messages().pop());
        let Some((current, earlier)) = file.key_sets.split_last_mut() else { return false };
        let is_current = current.keys.contains(&public);
        let is_outgoing = earlier.last().is_some_and(|set| set.keys.contains(&public));
        if is_current {
            file.signatures.insert(public, Hex(self.0.sign(&body)));
        }
        let consents = is_outgoing || is_current && !earlier.is_empty();
        if let Some(message) = rotation.filter(|_| consents) {
            current.signatures.insert(public, Hex(self.0.sign(&message)));
        }
        is_current || is_outgoing
    }

    /// Signs as the first and only signer. The same key gives the same root, so this makes later
    /// versions too.
    pub fn sign_alone(&self, policy: &Policy) -> Result<SignedPolicy, Refusal> {
        let mut file = unsigned(vec![key_set(1, vec![self.public()])?], policy);
        self.sign(&mut file);
        SignedPolicy::verify(&to_bytes(&file), &file.root())
    }
}

/// Puts a [`Policy`] together.
pub trait Drafting {
    /// A policy under Intel's root that accepts no program yet.
    fn new(version: u64, issued: u64, expires: u64) -> Self;

    /// Lists a build, with no end date.
    fn accept(&mut self, program: &str, measurement: Measurement);

    /// Trusts a simulated vendor instead of Intel.
    fn set_simulated_root(&mut self, der: Vec<u8>);
}

impl Drafting for Policy {
    fn new(version: u64, issued: u64, expires: u64) -> Self {
        Self {
            version,
            issued,
            expires,
            programs: BTreeMap::new(),
            attestation_root: AttestationRoot::Intel,
            tcb_statuses: DEFAULT_TCB_STATUSES.to_vec(),
            out_of_date_until: None,
            min_tcb_evaluation: 0,
            machines: None,
            allow_imported: false,
            min_birth: BirthMinimum::default(),
            max_relays_per_cpu: None,
            bandwidth: None,
            trusted_path: None,
            tunnel: None,
            tor_options: Vec::new(),
        }
    }

    fn accept(&mut self, program: &str, measurement: Measurement) {
        let release = Release { measurement, until: None, note: String::new() };
        self.programs.entry(program.into()).or_default().push(release);
    }

    fn set_simulated_root(&mut self, der: Vec<u8>) {
        self.attestation_root = AttestationRoot::Simulated(der);
    }
}

/// A set in which `threshold` of `keys` must sign.
pub fn key_set(threshold: u8, mut keys: Vec<Ed25519Key>) -> Result<KeySet, Refusal> {
    keys.sort();
    let set = KeySet { threshold, keys, signatures: Signatures::new() };
    set.validate()?;
    Ok(set)
}

/// A file that nobody has signed yet.
pub fn unsigned(key_sets: Vec<KeySet>, policy: &Policy) -> PolicyFile {
    let body = serde_json::json!(policy).to_string();
    PolicyFile { tunic_policy: PolicyFile::FORMAT, key_sets, body, signatures: Signatures::new() }
}

/// The form that [`PolicyFile::parse`] reads.
pub fn to_bytes(file: &PolicyFile) -> Vec<u8> {
    format!("{:#}\n", serde_json::json!(file)).into_bytes()
}
