//! Circuit ORAM (Wang, Chan and Shi, 2015), with its deterministic eviction.
//!
//! A lookup takes four steps, of which each touches the same memory whatever the key:
//!
//! 1. Pass over the whole index, to find the key's block and leaf and give it a new random leaf.
//! 2. Declare the old leaf, or a random one if the key is not there, and read its path.
//! 3. Put the block into the stash.
//! 4. Evict along two paths, whose order is fixed.
//!
//! The host sees one leaf. That leaf is uniformly random and was never shown before, and it is
//! never used again. The same holds for the leaf that a removal shows, so a public removal cannot
//! be linked to a secret lookup. An insertion shows no leaf.

mod layout;

use std::sync::Arc;

pub use layout::{BLOCKS_PER_LEAF, BUCKET, Layout, Move, Tag};
use ring::rand::SystemRandom;

use crate::secret::{Mask, classify, declassify};
use crate::{Block, Kernel, Key, Rows};

/// Slots in the stash. `pir-plugin/README.md` derives the chance that they do not suffice.
pub const STASH: usize = 64;
/// Evictions after each block that enters the stash.
pub const EVICTIONS: usize = 2;

/// The stash overflowed, or there was no randomness for a leaf, so the ORAM must be given up.
/// [`Oram::into_rows`] still returns all that was put into it.
#[derive(Debug, PartialEq, Eq)]
pub struct Spoilt;

/// A row of the key index, which is also the position map. It is a 300th of a block, so a pass
/// over all rows is cheap at any size that an HSDir reaches, and the map needs no recursion.
struct Row {
    /// The id is public here, and the leaf is secret.
    tag: Tag,
    /// The block as it was uploaded. No lookup touches it, so it can be read in the open.
    original: Arc<Block>,
}

/// Blocks by key. Only [`Oram::read`] hides its key.
pub struct Oram {
    kernel: Kernel,
    index: Rows<Row>,
    last_id: u64,
    layout: Layout,
    /// The layout's buckets, then those of the next level that are allocated so far.
    buckets: Vec<Box<[Block; BUCKET]>>,
    hand: Box<Block>,
}

impl Oram {
    /// An empty one, with a stash of `stash` slots.
    pub fn new(kernel: Kernel, stash: usize) -> Oram {
        let layout = Layout::new(stash);
        let buckets = (0..layout.buckets()).map(|_| empty_bucket()).collect();
        let hand = Box::new(Block::ZERO);
        Oram { kernel, index: Rows::new(), last_id: 0, layout, buckets, hand }
    }

    pub(crate) fn len(&self) -> usize {
        self.index.len()
    }

    /// The number of leaves.
    pub fn leaves(&self) -> u32 {
        self.layout.leaves()
    }

    /// The number of slots that are allocated, those of the stash included.
    pub(crate) fn slots(&self) -> usize {
        self.buckets.len() * BUCKET
    }

    /// Whether the tree must grow before the next insertion.
    pub fn is_full(&self) -> bool {
        self.len() >= self.layout.capacity()
    }

    /// Allocates one bucket of the next level. The level comes into use with its last.
    pub fn grow(&mut self) {
        self.buckets.push(empty_bucket());
        if self.buckets.len() == self.layout.buckets_when_deeper() {
            self.layout.deepen();
        }
    }

    /// Adds or replaces a block.
    pub fn insert(&mut self, key: Key, block: Arc<Block>) -> Result<(), Spoilt> {
        self.remove(&key);
        self.hand.0.copy_from_slice(&block.0);
        // The index comes first, so that a failure does not lose the block.
        self.last_id += 1;
        let tag = Tag { id: self.last_id, leaf: 0 };
        let Row { tag, .. } = self.index.entry(key).or_insert(Row { tag, original: block });
        tag.leaf = random_leaf()?;
        let tag = *tag;
        self.put_back(tag)
    }

    /// Forgets a block. Returns the leaf that this showed to the host, if the block was there.
    pub fn remove(&mut self, key: &Key) -> Option<u32> {
        let Row { tag, .. } = self.index.swap_remove(key)?;
        let shown = self.declare(tag.leaf);
        self.layout.take(tag.id, shown);
        Some(shown)
    }

    /// ORs the key's block, if it has one, into `out`. Returns the leaf that this showed to the
    /// host. After a failure, `out` has gained either that block or nothing.
    pub fn read(&mut self, wanted: &Key, out: &mut Block) -> Result<u32, Spoilt> {
        let fresh = random_leaf()?;
        let (mut id, mut leaf) = (0, u64::from(random_leaf()?));
        for (key, Row { tag, .. }) in &mut self.index {
            let found = Mask::same_key(key, wanted);
            id = found.select(tag.id, id);
            leaf = found.select(tag.leaf.into(), leaf);
            tag.leaf = found.select(fresh.into(), tag.leaf.into()) as u32;
        }

        let shown = self.declare(leaf as u32);
        self.hand.0.fill(0);
        for Move { bucket, slots } in self.layout.take(id, shown) {
            self.kernel.gather(&mut self.hand, self.buckets[bucket].each_ref(), &slots);
        }
        out.0.iter_mut().zip(&self.hand.0).for_each(|(out, byte)| *out |= byte);

        self.put_back(Tag { id, leaf: fresh })?;
        Ok(shown)
    }

    /// Every block as it was inserted. The tree is not read.
    pub fn into_rows(self) -> impl Iterator<Item = (Key, Arc<Block>)> {
        self.index.into_iter().map(|(key, row)| (key, row.original))
    }

    /// Makes public the bits of a leaf that the tree uses. The caller drops the leaf afterwards.
    fn declare(&self, leaf: u32) -> u32 {
        let mut shown = leaf & (self.leaves() - 1);
        declassify(&mut shown);
        shown
    }

    /// Stashes the block in hand, and evicts.
    fn put_back(&mut self, tag: Tag) -> Result<(), Spoilt> {
        let mut moves = self.layout.stash(tag).ok_or(Spoilt)?;
        for _ in 0..EVICTIONS {
            moves.append(&mut self.layout.evict());
        }
        for Move { bucket, slots } in moves {
            self.kernel.swap(&mut self.hand, &mut self.buckets[bucket], &slots);
        }
        Ok(())
    }
}

fn empty_bucket() -> Box<[Block; BUCKET]> {
    Box::new([Block::ZERO; BUCKET])
}

/// Each leaf comes straight from the system, which under SGX is the CPU. With a seeded generator,
/// whoever learnt the seed later could match past leaves to past lookups.
fn random_leaf() -> Result<u32, Spoilt> {
    let random = ring::rand::generate(&SystemRandom::new()).map_err(|_| Spoilt)?;
    let mut leaf = u32::from_ne_bytes(random.expose());
    classify(&mut leaf);
    Ok(leaf)
}
