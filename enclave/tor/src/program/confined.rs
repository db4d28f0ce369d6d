//! A relay's short-term keys: the current ones, which evidence names, and the retired onion keys.
//!
//! They are part of the sealed record, outside any passphrase's lock. The operator may sign any
//! policy and send any parcel. The defences:
//!
//! - A key is current only if this build made it under the present microcode. Any other is retired:
//!   tor still answers to it for a while, and no evidence names it.
//! - Signing keys never leave. An onion key leaves only for a build in its [`KeyLabel`], and keeps
//!   that label there.
//! - A key is dropped before tor runs under other options than its label's.

use serde::{Deserialize, Serialize};
use tunic_attest::{KeyLabel, Measurement};
use tunic_protocol::{Files, Secret};
use tunic_torrc::keys::NTOR_KEY;
use zeroize::Zeroizing;

/// The onion key before the current one, as release 0.1.0 hands it over.
const PREVIOUS_NTOR_KEY: &str = "keys/secret_onion_key_ntor.old";

/// Each handshake looks at every key. Past this many, the oldest go.
const MAX_RETIRED: usize = 32;

/// Seconds after which no client builds circuits by a consensus.
const CONSENSUS_USE: u64 = 24 * 60 * 60;

/// An ntor key that clients may still use.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OnionKey {
    /// As tor writes it.
    pub file: Secret,
    /// `None` for one that was imported, or made by release 0.1.0. Any build can hold it.
    pub label: Option<KeyLabel>,
    /// When a node first ran with another. A standby's copy can stay the relay's key for weeks.
    retired_at: Option<u64>,
}

impl OnionKey {
    fn secret(&self) -> Option<&[u8; 32]> {
        const HEADER_LEN: usize = 32;
        self.file.get(HEADER_LEN..)?.first_chunk()
    }

    fn may_go_to(&self, build: Option<&Measurement>) -> bool {
        let is_listed = |label: &KeyLabel| build.is_some_and(|it| label.builds.contains(it));
        self.label.as_ref().is_none_or(is_listed)
    }
}

/// What a successor gets.
#[derive(Default, Serialize, Deserialize)]
pub struct Handed {
    /// Release 0.1.0 has its own among the other keys.
    #[serde(default)]
    pub onion_keys: Vec<OnionKey>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confined {
    current: Option<(KeyLabel, Files)>,
    /// Oldest first.
    retired: Vec<OnionKey>,
}

impl Confined {
    /// The label of the current keys.
    pub fn label(&self) -> Option<&KeyLabel> {
        self.current.as_ref().map(|(label, _)| label)
    }

    /// The files of the current keys.
    pub fn files(&self) -> Files {
        self.current.as_ref().map(|(_, files)| files.clone()).unwrap_or_default()
    }

    /// Notes the keys that tor has now. What it has made since the last call gets the label.
    pub fn observe(&mut self, made: Files) {
        let replaced = self.onion_key().filter(|key| made.get(NTOR_KEY) != Some(&key.file));
        self.retire(replaced);
        if let Some((_, files)) = &mut self.current {
            *files = made;
        }
    }

    /// Gives up the keys whose label differs from `label`, which those that replace them get.
    pub fn relabel(&mut self, label: KeyLabel) {
        match &self.current {
            Some((held, _)) if held.options != label.options => self.retire_current(),
            Some((held, _)) if held.builds == label.builds => return,
            // The signing keys stay, as no other build can hold them under either label.
            _ => self.observe(self.files().into_iter().filter(|it| it.0 != NTOR_KEY).collect()),
        }
        let options = |key: &OnionKey| key.label.as_ref().and_then(|label| label.options);
        self.retired.retain(|key| options(key).is_none_or(|its| Some(its) == label.options));
        self.current = Some((label, self.files()));
    }

    /// Gives up the current keys and their label.
    pub fn retire_current(&mut self) {
        self.retire(self.onion_key());
        self.current = None;
    }

    /// Serves keys from elsewhere. Of one that is here already, the label here stands.
    pub fn retire(&mut self, keys: impl IntoIterator<Item = OnionKey>) {
        for key in keys {
            if key.secret().is_some() && self.retired.iter().all(|it| it.secret() != key.secret()) {
                self.retired.push(key);
            }
        }
        self.retired.drain(..self.retired.len().saturating_sub(MAX_RETIRED));
    }

    /// Serves the onion keys that have come among an identity's `files`.
    pub fn retire_unlabelled(&mut self, files: &Files) {
        let found = [PREVIOUS_NTOR_KEY, NTOR_KEY].into_iter().filter_map(|name| files.get(name));
        self.retire(found.map(|file| OnionKey {
            file: file.clone(),
            label: None,
            retired_at: None,
        }));
    }

    /// The secrets of the retired keys, after dropping those whose `grace` period is over.
    pub fn serve(&mut self, now: u64, grace: u64) -> Zeroizing<Vec<[u8; 32]>> {
        self.retired.retain_mut(|key| {
            // A time that another host's clock has put in the future starts now.
            let since = key.retired_at.insert(key.retired_at.map_or(now, |at| at.min(now)));
            now - *since <= grace
        });
        let mut secrets = Zeroizing::new(Vec::with_capacity(self.retired.len()));
        secrets.extend(self.retired.iter().filter_map(OnionKey::secret));
        secrets
    }

    /// The onion keys that may go to a successor, and those that may not. `build` is the
    /// successor's, if the CPU has vouched for it.
    pub fn split_for(&self, build: Option<&Measurement>) -> (Vec<OnionKey>, Vec<OnionKey>) {
        let all = self.retired.iter().cloned().chain(self.onion_key());
        all.partition(|key| key.may_go_to(build))
    }

    /// Whether a key that clients may still use could not go to every build that the current can.
    pub fn would_strand_a_key(&self, now: u64) -> bool {
        let builds = || self.label().into_iter().flat_map(|label| &label.builds);
        let is_recent =
            |key: &&OnionKey| key.retired_at.is_none_or(|at| now.abs_diff(at) < CONSENSUS_USE);
        self.retired.iter().filter(is_recent).any(|key| !builds().all(|it| key.may_go_to(Some(it))))
    }

    fn onion_key(&self) -> Option<OnionKey> {
        let (label, files) = self.current.as_ref()?;
        let file = files.get(NTOR_KEY)?.clone();
        Some(OnionKey { file, label: Some(label.clone()), retired_at: None })
    }
}

#[cfg(test)]
pub mod tests;
