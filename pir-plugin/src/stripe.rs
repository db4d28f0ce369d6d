//! One block of each record, divided between the two engines.
//!
//! A block starts in the scan, where adding it costs nothing. Once the stripe is large enough for
//! an ORAM to be faster, maintenance moves blocks there, a few at a time. A lookup asks both
//! engines, so it is right and oblivious at every stage. Which engine has a block follows from
//! uploads alone.
//!
//! There is one remedy for an ORAM that is too large or spoilt: hand all its blocks back to
//! the scan, and let maintenance build another, with new leaves.

use std::sync::Arc;

use crate::oram::{BUCKET, Oram, STASH};
use crate::{Block, Kernel, Key, Rows, scan};

/// The size of a stripe from which the ORAM answers a lookup faster than the scan.
const CROSSOVER: usize = 400;
/// A tree with more slots than this for each block is rebuilt. One that has just grown has 3.2,
/// so a stripe must lose a fifth of its blocks first.
const MAX_SLOTS_PER_BLOCK: usize = 4;
/// The most memory that a block takes: itself, its share of a tree, and a generous 512 bytes for
/// the rows of the indexes, the tags and the allocator's headers.
pub(crate) const BYTES_PER_BLOCK: usize = (1 + MAX_SLOTS_PER_BLOCK) * size_of::<Block>() + 512;

/// How a store runs. tor takes the default; tests and benchmarks vary it.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The instruction set.
    pub kernel: Kernel,
    /// The number of blocks from which a stripe uses an ORAM.
    pub oram_from: usize,
    /// Slots in each stash.
    pub stash: usize,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning { kernel: Kernel::best(), oram_from: CROSSOVER, stash: STASH }
    }
}

pub(crate) struct Stripe {
    tuning: Tuning,
    scan: Rows<Arc<Block>>,
    oram: Option<Oram>,
}

impl Stripe {
    pub fn new(tuning: Tuning) -> Stripe {
        Stripe { tuning, scan: Rows::new(), oram: None }
    }

    /// How many blocks the scan has, and how many the ORAM has.
    pub fn lens(&self) -> (usize, usize) {
        (self.scan.len(), self.oram.as_ref().map_or(0, Oram::len))
    }

    /// Adds a block under a key that the stripe does not have.
    pub fn insert(&mut self, key: Key, block: Arc<Block>) {
        self.scan.insert(key, block);
    }

    pub fn remove(&mut self, key: &Key) {
        self.scan.swap_remove(key);
        if let Some(oram) = &mut self.oram {
            oram.remove(key);
        }
    }

    /// The block of each key, or zeros.
    pub fn read(&mut self, keys: &[Key]) -> Vec<Block> {
        let mut outs = vec![Block::ZERO; keys.len()];
        if let Some(oram) = &mut self.oram
            && keys.iter().zip(&mut outs).any(|(key, out)| oram.read(key, out).is_err())
        {
            // The scan then answers the whole batch. A block ORed in twice stays the same.
            self.dissolve_oram();
        }
        scan::read(self.tuning.kernel, &self.scan, keys, &mut outs);
        outs
    }

    /// Whether [`Stripe::step`] has nothing to do.
    pub fn is_settled(&self) -> bool {
        !self.oram_is_too_large() && !self.has_blocks_to_move()
    }

    /// Does one piece of maintenance, which takes about as long as a lookup in the ORAM.
    pub fn step(&mut self) {
        if self.oram_is_too_large() {
            self.dissolve_oram();
        } else if self.has_blocks_to_move() {
            let Tuning { kernel, stash, .. } = self.tuning;
            let oram = self.oram.get_or_insert_with(|| Oram::new(kernel, stash));
            if oram.is_full() {
                oram.grow();
            } else if self.scan.pop().is_some_and(|(key, block)| oram.insert(key, block).is_err()) {
                self.dissolve_oram();
            }
        }
    }

    fn has_blocks_to_move(&self) -> bool {
        let (in_scan, _) = self.lens();
        in_scan > 0 && (in_scan >= self.tuning.oram_from || self.oram.is_some())
    }

    fn oram_is_too_large(&self) -> bool {
        let Some(oram) = &self.oram else { return false };
        let Tuning { oram_from, stash, .. } = self.tuning;
        let len = self.scan.len() + oram.len();
        // The margin keeps a stripe near the crossover from going back and forth.
        len < oram_from - oram_from / 4
            || oram.slots() > MAX_SLOTS_PER_BLOCK * len + stash.next_multiple_of(BUCKET)
    }

    fn dissolve_oram(&mut self) {
        self.scan.extend(self.oram.take().into_iter().flat_map(Oram::into_rows));
    }
}

#[cfg(test)]
mod tests;
