//! The linear scan: every lookup reads every block.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::cpu::GROUP;
use crate::secret::Mask;
use crate::{Block, Kernel, Key};

/// Blocks by key. Only [`Scan::read`] hides its keys.
pub struct Scan {
    kernel: Kernel,
    rows: BTreeMap<Key, Arc<Block>>,
}

impl Scan {
    /// An empty one.
    pub fn new(kernel: Kernel) -> Scan {
        Scan { kernel, rows: BTreeMap::new() }
    }

    /// Adds or replaces a block.
    pub fn insert(&mut self, key: Key, block: Arc<Block>) {
        self.rows.insert(key, block);
    }

    pub(crate) fn remove(&mut self, key: &Key) {
        self.rows.remove(key);
    }

    pub(crate) fn pop(&mut self) -> Option<(Key, Arc<Block>)> {
        self.rows.pop_first()
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    /// ORs the block of each key, if it has one, into the same place in `outs`. One pass serves
    /// all the keys: a group of blocks stays in the cache until each has had it.
    pub fn read(&self, keys: &[Key], outs: &mut [Block]) {
        let rows: Vec<(&Key, &Block)> =
            self.rows.iter().map(|(key, block)| (key, &**block)).collect();
        for group in rows.chunks(GROUP) {
            // A short group repeats its rows, which an OR does not notice.
            let group: [_; GROUP] = std::array::from_fn(|i| group[i % group.len()]);
            for (wanted, out) in keys.iter().zip(&mut *outs) {
                let masks = group.map(|(key, _)| Mask::same_key(key, wanted));
                self.kernel.gather(out, group.map(|(_, block)| block), &masks);
            }
        }
    }
}
