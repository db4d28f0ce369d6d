//! The public side of the store: what was uploaded, until when it stays, and what makes room.
//!
//! No lookup reads or writes anything here, so none of these decisions can follow popularity.
//!
//! Anyone can upload under any number of keys, so eviction must stand up to floods. If the oldest
//! uploads went first, one flood would empty the store. If the newest did, a flood that stays would
//! shut out every later key, and honest keys change daily. So half of the cap is reserved for keys
//! that came early, and the other half goes round.

use std::collections::{BTreeMap, BTreeSet};

use crate::Key;
use crate::record::{MAX_DESCRIPTOR_LEN, Record};

/// A service pads what it encrypts to a multiple of 10,000 bytes, and sends that in base64.
const SHORTEST_PADDED_LEN: usize = 10_000 * 4 / 3;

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

/// The lowest rank is evicted first, and within a rank the oldest upload.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// Too short to be a service's, and so the cheapest way to flood.
    Unpadded,
    Ordinary,
    /// It found room in the reserve. Its replacement finds the room that it leaves.
    Reserved,
}

struct Entry {
    rank: Rank,
    revision: u64,
    expires: u64,
    serial: u64,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Catalog {
    entries: BTreeMap<Key, Entry>,
    /// The order of eviction. Serial numbers count uploads, so no clock can reorder it.
    by_rank: BTreeMap<(Rank, u64), Key>,
    by_expiry: BTreeSet<(u64, Key)>,
    last_serial: u64,
    bytes: usize,
    reserved_bytes: usize,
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
        let Upload { key, revision, lifetime, descriptor } = upload;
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

        let rank = if descriptor.len() < SHORTEST_PADDED_LEN {
            Rank::Unpadded
        } else if self.reserved_bytes + bytes <= self.cap / 2 {
            self.reserved_bytes += bytes;
            Rank::Reserved
        } else {
            Rank::Ordinary
        };
        self.last_serial += 1;
        let (serial, expires) = (self.last_serial, now.saturating_add(lifetime.into()));
        self.entries.insert(key, Entry { rank, revision, expires, serial, bytes });
        self.by_rank.insert((rank, serial), key);
        self.by_expiry.insert((expires, key));
        self.bytes += bytes;
        self.changes.added.insert(key, record);
        Ok(evicted)
    }

    /// Returns the bytes freed, as the next does.
    pub fn expire(&mut self, now: u64) -> usize {
        let expired = self.by_expiry.iter().take_while(|(expires, _)| *expires <= now);
        let expired: Vec<Key> = expired.map(|(_, key)| *key).collect();
        expired.iter().map(|key| self.remove(key)).sum()
    }

    pub fn set_cap(&mut self, cap: usize) -> usize {
        self.cap = cap;
        self.shrink_to(cap)
    }

    fn shrink_to(&mut self, limit: usize) -> usize {
        let before = self.bytes;
        while self.bytes > limit {
            let Some((_, next)) = self.by_rank.pop_first() else { break };
            self.remove(&next);
        }
        before - self.bytes
    }

    fn remove(&mut self, key: &Key) -> usize {
        let Some(entry) = self.entries.remove(key) else { return 0 };
        self.by_rank.remove(&(entry.rank, entry.serial));
        self.by_expiry.remove(&(entry.expires, *key));
        self.bytes -= entry.bytes;
        if entry.rank == Rank::Reserved {
            self.reserved_bytes -= entry.bytes;
        }
        if self.changes.added.remove(key).is_none() {
            self.changes.removed.push(*key);
        }
        entry.bytes
    }
}
