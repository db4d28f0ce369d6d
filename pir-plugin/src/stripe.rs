//! One block of each record, divided between the two engines.
//!
//! A block starts in the scan, where adding it costs nothing. Once the stripe is large enough for
//! an ORAM to be faster, maintenance moves blocks there, a few at a time. A lookup asks both
//! engines, so it is right and oblivious at every stage. Which engine has a block follows from
//! uploads alone.
//!
//! There is one remedy for an ORAM that is too large or has a fault: hand all its blocks back to
//! the scan, and let maintenance build another, with new leaves.

use std::sync::Arc;

use crate::oram::{Oram, STASH};
use crate::scan::Scan;
use crate::{Block, Kernel, Key};

/// The size of a stripe from which the ORAM answers a lookup faster than the scan.
pub(crate) const CROSSOVER: usize = 400;
/// A tree with more slots than this for each block is rebuilt. One that has just grown has 3.2,
/// so a stripe must lose a fifth of its blocks first.
const MAX_SLOTS_PER_BLOCK: usize = 4;

/// The settings behind a [`Mode`](crate::Mode). Tests and benchmarks vary them.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The instruction set.
    pub kernel: Kernel,
    /// The number of blocks from which a stripe uses an ORAM, if it ever does.
    pub oram_from: Option<usize>,
    /// Slots in each stash.
    pub stash: usize,
}

impl Tuning {
    pub(crate) fn new(oram_from: Option<usize>) -> Tuning {
        Tuning { kernel: Kernel::best(), oram_from, stash: STASH }
    }

    /// The most memory that a block takes: itself, and its share of a tree.
    pub(crate) fn bytes_per_block(&self) -> usize {
        // Generous for the rows of the indexes, the tags and the allocator's headers.
        const BOOKKEEPING: usize = 512;
        let copies = 1 + self.oram_from.map_or(0, |_| MAX_SLOTS_PER_BLOCK);
        copies * size_of::<Block>() + BOOKKEEPING
    }
}

pub(crate) struct Stripe {
    tuning: Tuning,
    scan: Scan,
    oram: Option<Oram>,
}

impl Stripe {
    pub fn new(tuning: Tuning) -> Stripe {
        Stripe { tuning, scan: Scan::new(tuning.kernel), oram: None }
    }

    pub fn len(&self) -> usize {
        self.scan.len() + self.in_oram()
    }

    pub fn in_oram(&self) -> usize {
        self.oram.as_ref().map_or(0, Oram::len)
    }

    /// Adds a block under a key that the stripe does not have.
    pub fn insert(&mut self, key: Key, block: Arc<Block>) {
        self.scan.insert(key, block);
    }

    pub fn remove(&mut self, key: &Key) {
        self.scan.remove(key);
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
        self.scan.read(keys, &mut outs);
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
        let pays = self.tuning.oram_from.is_some_and(|from| self.len() >= from);
        self.scan.len() > 0 && (pays || self.oram.is_some())
    }

    fn oram_is_too_large(&self) -> bool {
        let (Some(oram), Some(from)) = (&self.oram, self.tuning.oram_from) else { return false };
        // The margin keeps a stripe near the crossover from going back and forth.
        self.len() < from - from / 4
            || oram.slots()
                > MAX_SLOTS_PER_BLOCK * self.len()
                    + self.tuning.stash.next_multiple_of(crate::oram::BUCKET)
    }

    fn dissolve_oram(&mut self) {
        for (key, block) in self.oram.take().into_iter().flat_map(Oram::into_rows) {
            self.scan.insert(key, block);
        }
    }
}

#[cfg(test)]
mod tests;
