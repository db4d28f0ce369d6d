//! The store: a catalog for the thread that takes uploads, and stripes for those that look up.
//!
//! Stripe `n` holds block `n` of every record that is so long. A lookup reads from every stripe,
//! so it does not show the length of what it finds, while a short record takes only one block.
//!
//! The two sides have a lock each. A worker takes the catalog's only to collect its changes, so an
//! upload never waits for a scan or for a tree to grow.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::catalog::{Catalog, Changes};
use crate::record::{MAX_BLOCKS, encode};
use crate::stripe::Stripe;
use crate::{Key, MAX_DESCRIPTOR_LEN, Reply, Tuning, Upload, Usage};

/// The most lookups that share a pass of the scan. Their blocks fit a core's own cache.
pub const MAX_BATCH: usize = 32;
/// How much one call of [`Store::maintain`] does, and so how long it keeps lookups waiting.
const MAINTENANCE_STEPS: usize = 16;

/// Descriptors by blinded public key. Times are in seconds, on any one clock.
///
/// [`Store::lookup`] and [`Store::maintain`] belong on a worker thread, and wait for each other.
/// Uploads, expiry and eviction wait for neither.
pub struct Store {
    catalog: Mutex<Catalog>,
    stripes: Mutex<[Stripe; MAX_BLOCKS]>,
    unsettled: AtomicBool,
}

impl Store {
    /// An empty store, whose [`Usage::bytes`] never exceeds `memory_cap`.
    pub fn new(tuning: Tuning, memory_cap: usize) -> Store {
        Store {
            catalog: Mutex::new(Catalog::new(memory_cap)),
            stripes: Mutex::new(std::array::from_fn(|_| Stripe::new(tuning))),
            unsettled: AtomicBool::new(false),
        }
    }

    /// Stores a descriptor, and returns how many others were evicted to make room for it.
    ///
    /// Returns `None`, and changes nothing, if it is empty, longer than [`MAX_DESCRIPTOR_LEN`] or
    /// too large for the whole cap, or if one of the same or a later revision is there.
    pub fn insert(&self, upload: Upload, now: u64) -> Option<usize> {
        let has_valid_len = (1..=MAX_DESCRIPTOR_LEN).contains(&upload.descriptor.len());
        let record = has_valid_len.then(|| encode(upload.descriptor))?;
        lock(&self.catalog).insert(upload, record, now)
    }

    /// Drops the descriptors whose lifetime has passed since their upload, and then evicts others
    /// until the rest fit `memory_cap`, which holds from now on.
    pub fn trim(&self, memory_cap: usize, now: u64) {
        lock(&self.catalog).trim(memory_cap, now);
    }

    /// How full the store is.
    pub fn usage(&self) -> Usage {
        lock(&self.catalog).usage()
    }

    /// Whether [`Store::maintain`] has work. Ask again after every other call that changes the
    /// store, and after a lookup.
    pub fn wants_maintenance(&self) -> bool {
        lock(&self.catalog).has_changes() || self.unsettled.load(Ordering::Relaxed)
    }

    /// Spends a few milliseconds on freeing what was dropped and on moving uploads into the ORAM.
    /// Lookups are right and oblivious without this, but slower.
    pub fn maintain(&self) {
        self.with_stripes(|stripes| {
            for _ in 0..MAINTENANCE_STEPS {
                let Some(stripe) = stripes.iter_mut().find(|stripe| !stripe.is_settled()) else {
                    break;
                };
                stripe.step();
            }
        });
    }

    /// One reply for each key, in order. Only the number of keys is public.
    pub fn lookup(&self, keys: &[Key]) -> Vec<Reply> {
        let mut replies: Vec<Reply> = keys.iter().map(|_| Reply::not_found()).collect();
        self.with_stripes(|stripes| {
            for (keys, replies) in keys.chunks(MAX_BATCH).zip(replies.chunks_mut(MAX_BATCH)) {
                for (index, stripe) in stripes.iter_mut().enumerate() {
                    for (reply, block) in replies.iter_mut().zip(&stripe.read(keys)) {
                        reply.set_block(index, block);
                    }
                }
            }
        });
        replies
    }

    /// For each stripe, how many blocks the scan has and how many the ORAM has. It waits as a
    /// lookup does.
    pub fn blocks_by_engine(&self) -> [(usize, usize); MAX_BLOCKS] {
        lock(&self.stripes).each_ref().map(Stripe::lens)
    }

    /// Brings the stripes up to date, and lends them.
    fn with_stripes(&self, work: impl FnOnce(&mut [Stripe])) {
        let mut stripes = lock(&self.stripes);
        let Changes { removed, added } = std::mem::take(&mut lock(&self.catalog).changes);
        for key in &removed {
            stripes.iter_mut().for_each(|stripe| stripe.remove(key));
        }
        for (key, record) in added {
            stripes.iter_mut().zip(record).for_each(|(stripe, block)| stripe.insert(key, block));
        }
        work(&mut *stripes);
        self.unsettled.store(!stripes.iter().all(Stripe::is_settled), Ordering::Relaxed);
    }
}

/// A panic cannot cross into tor without ending the process, so nobody meets a poisoned lock.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_public_side_does_not_wait_for_a_lookup() {
        let store = Store::new(Tuning::default(), usize::MAX);
        let upload = Upload { key: [1; 32], revision: 1, lifetime: 60, descriptor: b"text" };
        // If one of these calls took the lock that a lookup holds, it would never return.
        store.with_stripes(|_| {
            assert_eq!(store.insert(upload, 0), Some(0));
            store.trim(1 << 20, 59);
            assert_eq!(store.usage().descriptors, 1);
            assert!(store.wants_maintenance());
        });
        assert_eq!(store.lookup(&[upload.key])[0].reveal(), Some(upload.descriptor));
    }

    #[test]
    fn changes_that_nobody_collects_stay_within_the_cap() {
        let store = Store::new(Tuning::default(), 10 * crate::stripe::BYTES_PER_BLOCK);
        for number in 0..=u8::MAX {
            let upload = Upload { key: [number; 32], revision: 1, lifetime: 60, descriptor: b"x" };
            store.insert(upload, 0).unwrap();
            if number == 100 {
                store.maintain();
            }
        }
        let changes = &lock(&store.catalog).changes;
        assert_eq!((changes.removed.len(), changes.added.len()), (10, 10));
    }
}
