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
use crate::record::Record;
use crate::stripe::BYTES_PER_BLOCK;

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
    cap: usize,
    pub changes: Changes,
}

impl Catalog {
    pub fn new(cap: usize) -> Catalog {
        Catalog { cap, ..Catalog::default() }
    }

    pub fn usage(&self) -> Usage {
        Usage { descriptors: self.entries.len(), bytes: self.bytes }
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.removed.is_empty() || !self.changes.added.is_empty()
    }

    /// As [`Store::insert`](crate::Store::insert), for an upload of a valid length.
    pub fn insert(&mut self, upload: Upload, record: Record, now: u64) -> Option<usize> {
        let Upload { key, revision, lifetime, descriptor } = upload;
        if self.entries.get(&key).is_some_and(|held| held.revision >= revision) {
            return None;
        }
        let bytes = record.len() * BYTES_PER_BLOCK;
        let room_for_others = self.cap.checked_sub(bytes)?;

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
        Some(evicted)
    }

    pub fn trim(&mut self, cap: usize, now: u64) {
        while let Some(&(_, key)) = self.by_expiry.first().filter(|(expires, _)| *expires <= now) {
            self.remove(&key);
        }
        self.cap = cap;
        self.shrink_to(cap);
    }

    fn shrink_to(&mut self, limit: usize) {
        while let Some((_, &key)) = self.by_rank.first_key_value().filter(|_| self.bytes > limit) {
            self.remove(&key);
        }
    }

    fn remove(&mut self, key: &Key) {
        let Some(entry) = self.entries.remove(key) else { return };
        self.by_rank.remove(&(entry.rank, entry.serial));
        self.by_expiry.remove(&(entry.expires, *key));
        self.bytes -= entry.bytes;
        if entry.rank == Rank::Reserved {
            self.reserved_bytes -= entry.bytes;
        }
        if self.changes.added.remove(key).is_none() {
            self.changes.removed.push(*key);
        }
    }
}
