//! The linear scan: every lookup reads every block.

use std::sync::Arc;

use crate::cpu::GROUP;
use crate::rows::Rows;
use crate::secret::Mask;
use crate::{Block, Kernel, Key};

/// Blocks by key. Only [`Scan::read`] hides its keys.
pub struct Scan {
    kernel: Kernel,
    rows: Rows<Arc<Block>>,
}

impl Scan {
    /// An empty one.
    pub fn new(kernel: Kernel) -> Scan {
        Scan { kernel, rows: Rows::new() }
    }

    /// Adds or replaces a block.
    pub fn insert(&mut self, key: Key, block: Arc<Block>) {
        self.rows.insert(key, block);
    }

    pub(crate) fn remove(&mut self, key: &Key) {
        self.rows.remove(key);
    }

    pub(crate) fn pop(&mut self) -> Option<(Key, Arc<Block>)> {
        self.rows.pop()
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.all().len()
    }

    /// ORs the block of each key, if it has one, into the same place in `outs`. One pass serves
    /// all the keys: a group of blocks stays in the cache until each has had it.
    pub fn read(&self, keys: &[Key], outs: &mut [Block]) {
        for group in self.rows.all().chunks(GROUP) {
            // A short group repeats its last row, which an OR does not notice.
            let group: [_; GROUP] = std::array::from_fn(|i| &group[i.min(group.len() - 1)]);
            for (wanted, out) in keys.iter().zip(&mut *outs) {
                let masks = group.map(|(key, _)| Mask::same_key(key, wanted));
                self.kernel.gather(out, group.map(|(_, block)| &**block), &masks);
            }
        }
    }
}
