//! A policy whose signatures lead back to a root.
//!
//! The host supplies the file. It can withhold a newer one, which expiry bounds; offer an older
//! one, which [`SignedPolicy::succeeds`] refuses; or offer one signed by replaced keys, likewise.

use std::sync::Arc;

use super::{KeySet, Policy, PolicyFile, Signatures};
use crate::{Hex, PolicyRoot, Refusal, require};

/// A policy that enough of a root's signers have signed. It may have expired.
#[derive(Clone, Debug)]
pub struct SignedPolicy(Arc<Verified>);

#[derive(Debug)]
struct Verified {
    bytes: Vec<u8>,
    root: PolicyRoot,
    chain: Vec<Hex<32>>,
    policy: Policy,
}

impl SignedPolicy {
    /// The most bytes that a policy file may have.
    pub const MAX_LEN: usize = 256 << 10;

    /// Checks the root, every change of signers, and the signatures of the body.
    pub fn verify(bytes: &[u8], root: &PolicyRoot) -> Result<Self, Refusal> {
        let file = PolicyFile::parse(bytes)?;
        let found = file.root();
        require!(
            found == *root,
            PolicyRoot,
            "the policy has root {found}, not {root}; get the policy of the right signers"
        );
        let sets = &file.key_sets;
        for (index, message) in file.rotation_messages().iter().enumerate().skip(1) {
            let (old, new) = (&sets[index - 1], &sets[index]);
            quorum(old, message, &new.signatures, "a change of keys", "outgoing signers")?;
            quorum(new, message, &new.signatures, "a change of keys", "incoming signers")?;
        }
        let current = &sets[sets.len() - 1];
        quorum(current, &file.body_message(), &file.signatures, "the policy", "signers")?;
        let (chain, policy) = (file.chain(), file.dangerously_unverified_policy()?);
        Ok(Self(Arc::new(Verified { bytes: bytes.to_vec(), root: found, chain, policy })))
    }

    /// What was signed.
    pub fn policy(&self) -> &Policy {
        &self.0.policy
    }

    /// The root that it was checked against.
    pub fn root(&self) -> PolicyRoot {
        self.0.root
    }

    /// The file.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// Refuses unless this is the policy `held` or may take its place.
    pub fn succeeds(&self, held: &Self) -> Result<(), Refusal> {
        let (offered, had) = (self.policy().version, held.policy().version);
        let (root, held_root) = (self.root(), held.root());
        require!(root == held_root, PolicyRoot, "the policy has root {root}, not {held_root}");
        require!(
            offered >= had,
            Policy,
            "version {offered} is older than version {had}, which is held; supply the newest"
        );
        require!(
            self.0.chain.starts_with(&held.0.chain),
            Policy,
            "version {offered} lacks the keys that signed version {had}: its own were replaced"
        );
        require!(
            offered > had || self.policy() == held.policy(),
            Policy,
            "version {had} is held with other content; a change needs a higher version"
        );
        Ok(())
    }
}

fn quorum(
    set: &KeySet,
    message: &[u8],
    signatures: &Signatures,
    what: &str,
    whom: &str,
) -> Result<(), Refusal> {
    let (have, need) = (set.signers(message, signatures).len(), usize::from(set.threshold));
    require!(
        have >= need,
        Policy,
        "{what} has {have} of the {need} valid signatures that it needs from its {whom}; \
         it was altered, or `tunic policy sign` has yet to add them"
    );
    Ok(())
}
