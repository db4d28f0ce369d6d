//! The policy file before anything in it is believed, and what its signatures cover.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Policy;
use crate::crypto::sha256;
use crate::{Check, Ed25519Key, Hex, PolicyRoot, Refusal, SignedPolicy, require};

const KEY_SET_LABEL: &[u8] = b"tunic policy key set 1\0";
const ROTATION_LABEL: &[u8] = b"tunic policy rotation 1\0";
const BODY_LABEL: &[u8] = b"tunic policy body 1\0";

/// Ed25519 signatures by their public keys, so that no key counts twice.
pub type Signatures = BTreeMap<Ed25519Key, Hex<64>>;

/// A policy file that parses. It may still lack signatures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicyFile {
    /// The format.
    pub tunic_policy: u32,
    /// Every set of signers so far, oldest first.
    pub key_sets: Vec<KeySet>,
    /// The [`Policy`] as JSON, exactly as signed.
    pub body: String,
    /// The last set's signatures of the body.
    pub signatures: Signatures,
}

/// The signers for a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeySet {
    /// How many must sign.
    pub threshold: u8,
    /// Their Ed25519 keys, in ascending order.
    pub keys: Vec<Ed25519Key>,
    /// The consent of the set before and of this one to the change. Empty in the first set.
    pub signatures: Signatures,
}

impl KeySet {
    /// The most keys in a set.
    pub const MAX_KEYS: usize = 16;

    /// The members whose signature of `message` is among `signatures`.
    pub fn signers(&self, message: &[u8], signatures: &Signatures) -> Vec<Ed25519Key> {
        let signed = |key: &Ed25519Key| {
            signatures.get(key).is_some_and(|signature| key.has_signed(message, &signature.0))
        };
        self.keys.iter().copied().filter(signed).collect()
    }

    /// Refuses a set that could never sign, or in which a key would count twice.
    pub fn validate(&self) -> Result<(), Refusal> {
        let (threshold, count, most) = (self.threshold, self.keys.len(), Self::MAX_KEYS);
        require!(count <= most, Policy, "a key set has {count} keys; the limit is {most}");
        let reachable = (1..=count).contains(&threshold.into());
        require!(reachable, Policy, "the threshold is {threshold}; it must be from 1 to {count}");
        let ascending = self.keys.is_sorted_by(|a, b| a < b);
        require!(ascending, Policy, "a key set repeats a key or is out of order");
        Ok(())
    }
}

impl PolicyFile {
    /// The format that this release reads.
    pub const FORMAT: u32 = 1;
    /// The most key sets in a file, which bounds the work of checking it.
    pub const MAX_KEY_SETS: usize = 32;

    /// Reads a file, and checks no signature.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Head {
            tunic_policy: u32,
        }
        let limit = SignedPolicy::MAX_LEN;
        require!(bytes.len() <= limit, Policy, "the file is over the limit of {limit} bytes");
        let malformed = |error| {
            let detail = format!("not a policy file as `tunic policy sign` makes them ({error})");
            Refusal::new(Check::Policy, detail)
        };
        let format = serde_json::from_slice::<Head>(bytes).map_err(malformed)?.tunic_policy;
        require!(format == Self::FORMAT, Policy, "policy format {format} needs a newer release");
        let file: Self = serde_json::from_slice(bytes).map_err(malformed)?;
        let most = Self::MAX_KEY_SETS;
        let bounded = (1..=most).contains(&file.key_sets.len());
        require!(bounded, Policy, "the file must have from 1 to {most} key sets");
        file.key_sets.iter().try_for_each(KeySet::validate)?;
        Ok(file)
    }

    /// The body, signed or not.
    pub fn dangerously_unverified_policy(&self) -> Result<Policy, Refusal> {
        let policy: Policy = serde_json::from_str(&self.body).map_err(|error| {
            let detail =
                format!("the body is not understood; it may need a newer release ({error})");
            Refusal::new(Check::Policy, detail)
        })?;
        policy.validate()?;
        Ok(policy)
    }

    /// The digest of the first key set.
    pub fn root(&self) -> PolicyRoot {
        PolicyRoot(self.chain().first().map_or([0; 32], |digest| digest.0))
    }

    /// What the old and the new signers sign to bring in each key set.
    pub fn rotation_messages(&self) -> Vec<Vec<u8>> {
        self.chain().iter().map(|digest| [ROTATION_LABEL, &digest.0].concat()).collect()
    }

    /// What the last set signs. It names the whole chain, so a key that serves two networks does
    /// not carry a policy from one to the other.
    pub fn body_message(&self) -> Vec<u8> {
        let last = self.chain().pop().unwrap_or(Hex([0; 32]));
        [BODY_LABEL, &last.0, self.body.as_bytes()].concat()
    }

    /// One digest for each key set, which also covers all sets before it.
    pub(super) fn chain(&self) -> Vec<Hex<32>> {
        let link = |previous: &mut [u8; 32], set: &KeySet| {
            let keys: Vec<u8> = set.keys.iter().flat_map(|key| key.0).collect();
            *previous = sha256(&[KEY_SET_LABEL, previous, &[set.threshold], &keys]);
            Some(Hex(*previous))
        };
        self.key_sets.iter().scan([0; 32], link).collect()
    }
}
