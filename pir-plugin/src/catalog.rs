//! The public side of the store: what was uploaded, until when it stays, and what makes room.
//!
//! No lookup reads or writes anything here, so none of these decisions can follow popularity.

use std::collections::{BTreeMap, BTreeSet};

use crate::Key;
use crate::record::{MAX_DESCRIPTOR_LEN, Record};

/// A descriptor whose signature the caller has checked, with the fields of its outer layer.
#[derive(Clone, Copy, Debug)]
pub struct Upload<'a> {
    /// The blinded public key.
    pub key: Key,
    /// `revision-counter`.
    pub revision: u64,
    /// `descriptor-lifetime`, in seconds.
    pub lifetime: u32,
    /// The text that a lookup returns.
    pub descriptor: &'a [u8],
}

/// Why an upload was not stored. The store is then as it was.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Refusal {
    #[error("the descriptor is empty")]
    Empty,
    #[error("the descriptor has {len} bytes, over the limit of {MAX_DESCRIPTOR_LEN}")]
    TooLarge { len: usize },
    #[error("revision {offered} is not newer than revision {held}, which is stored")]
    Stale { held: u64, offered: u64 },
    #[error("the descriptor needs {needed} bytes, and the memory cap is {cap}: raise the cap")]
    NoRoom { needed: usize, cap: usize },
}

/// How full a store is. Lookups have no effect on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The number of descriptors.
    pub descriptors: usize,
    /// What counts against the cap: the most memory that they can take.
    pub bytes: usize,
}

/// What the engines have yet to learn. Removals apply first.
///
/// A record that leaves before the engines saw it leaves no trace here, so a flood of uploads
/// cannot make this outgrow the store.
#[derive(Default)]
pub(crate) struct Changes {
    pub removed: Vec<Key>,
    pub added: BTreeMap<Key, Record>,
}

struct Entry {
    revision: u64,
    expires: u64,
    serial: u64,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Catalog {
    entries: BTreeMap<Key, Entry>,
    /// The keys by their serial numbers, which count uploads. No clock can reorder them.
    by_age: BTreeMap<u64, Key>,
    by_expiry: BTreeSet<(u64, Key)>,
    last_serial: u64,
    bytes: usize,
    bytes_per_block: usize,
    cap: usize,
    changes: Changes,
}

impl Catalog {
    pub fn new(bytes_per_block: usize, cap: usize) -> Catalog {
        Catalog { bytes_per_block, cap, ..Catalog::default() }
    }

    pub fn usage(&self) -> Usage {
        Usage { descriptors: self.entries.len(), bytes: self.bytes }
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.removed.is_empty() || !self.changes.added.is_empty()
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// Returns the number of descriptors that were evicted.
    pub fn insert(&mut self, upload: Upload, record: Record, now: u64) -> Result<usize, Refusal> {
        let Upload { key, revision, lifetime, .. } = upload;
        if let Some(held) = self.entries.get(&key).filter(|held| held.revision >= revision) {
            return Err(Refusal::Stale { held: held.revision, offered: revision });
        }
        let bytes = record.len() * self.bytes_per_block;
        let room_for_others =
            self.cap.checked_sub(bytes).ok_or(Refusal::NoRoom { needed: bytes, cap: self.cap })?;

        self.remove(&key);
        let others = self.entries.len();
        self.shrink_to(room_for_others);
        let evicted = others - self.entries.len();

        self.last_serial += 1;
        let (serial, expires) = (self.last_serial, now.saturating_add(lifetime.into()));
        self.entries.insert(key, Entry { revision, expires, serial, bytes });
        self.by_age.insert(serial, key);
        self.by_expiry.insert((expires, key));
        self.bytes += bytes;
        self.changes.added.insert(key, record);
        Ok(evicted)
    }

    /// Returns the bytes freed, as the next two do.
    pub fn expire(&mut self, now: u64) -> usize {
        let expired = self.by_expiry.iter().take_while(|(expires, _)| *expires <= now);
        let expired: Vec<Key> = expired.map(|(_, key)| *key).collect();
        expired.iter().map(|key| self.remove(key)).sum()
    }

    pub fn set_cap(&mut self, cap: usize) -> usize {
        self.cap = cap;
        self.shrink_to(cap)
    }

    pub fn shed(&mut self, bytes: usize) -> usize {
        self.shrink_to(self.bytes.saturating_sub(bytes))
    }

    fn shrink_to(&mut self, limit: usize) -> usize {
        let before = self.bytes;
        while self.bytes > limit {
            let Some((_, oldest)) = self.by_age.pop_first() else { break };
            self.remove(&oldest);
        }
        before - self.bytes
    }

    fn remove(&mut self, key: &Key) -> usize {
        let Some(entry) = self.entries.remove(key) else { return 0 };
        self.by_age.remove(&entry.serial);
        self.by_expiry.remove(&(entry.expires, *key));
        self.bytes -= entry.bytes;
        if self.changes.added.remove(key).is_none() {
            self.changes.removed.push(*key);
        }
        entry.bytes
    }
}
