//! Where Circuit ORAM's blocks lie, and how they move. This works on tags alone, and returns the
//! moves for the caller to repeat on the blocks.
//!
//! Buckets are numbered: first those of the stash, then the tree's, level by level. A block has a
//! leaf of 32 random bits, and lies in the stash or on the path to that leaf. The lowest bit picks
//! the root's child, the next bit that child's child, and so on. Two things follow:
//!
//! - Counting upwards visits leaves in the reverse lexicographic order that eviction needs.
//! - The tree grows by a level without moving a block, as each leaf has its next bit already.

use crate::cpu::GROUP;
use crate::secret::Mask;

/// Slots in a bucket.
pub const BUCKET: usize = GROUP;
/// The most blocks for each leaf. The stash bound is measured at this load.
pub const BLOCKS_PER_LEAF: usize = 5;

/// What a slot holds. Both fields are secret.
#[derive(Clone, Copy, Default)]
pub struct Tag {
    /// Names the block. Zero is an empty slot.
    pub id: u64,
    /// The end of the block's path.
    pub leaf: u32,
}

impl Tag {
    fn is_empty(self) -> Mask {
        Mask::zero(self.id)
    }

    fn swap_if(&mut self, mask: Mask, other: &mut Tag) {
        let select = |yes: Tag, no: Tag| Tag {
            id: mask.select(yes.id, no.id),
            leaf: mask.select(yes.leaf.into(), no.leaf.into()) as u32,
        };
        (*self, *other) = (select(*other, *self), select(*self, *other));
    }
}

/// A public bucket, and the secret choice of at most one of its slots.
pub struct Move {
    pub(super) bucket: usize,
    pub(super) slots: [Mask; BUCKET],
}

/// The tags of the stash and the tree.
pub struct Layout {
    buckets: Vec<[Tag; BUCKET]>,
    stash_buckets: usize,
    depth: u32,
    next_eviction: u32,
}

/// One stop of an eviction: the whole stash, or a bucket of the path.
#[derive(Default)]
struct Stop {
    buckets: std::ops::Range<usize>,
    /// The slot whose block may go deepest, counted from the stop's first.
    deepest: u64,
    /// Some empty slot.
    vacancy: u64,
    has_vacancy: Mask,
    /// Whether a block from an earlier stop may lie here, and the stop of the best such block.
    reachable: Mask,
    source: u64,
    gives: Mask,
    receives: Mask,
}

impl Layout {
    /// A tree that is only a root, and a stash of at least `stash` slots.
    pub fn new(stash: usize) -> Layout {
        let stash_buckets = stash.div_ceil(BUCKET);
        let buckets = vec![Default::default(); stash_buckets + 1];
        Layout { buckets, stash_buckets, depth: 0, next_eviction: 0 }
    }

    /// The number of leaves, a power of two.
    pub fn leaves(&self) -> u32 {
        1 << self.depth
    }

    /// The most blocks that the tree should hold.
    pub fn capacity(&self) -> usize {
        BLOCKS_PER_LEAF << self.depth
    }

    /// The number of buckets, those of the stash included.
    pub(super) fn buckets(&self) -> usize {
        self.buckets.len()
    }

    /// The number of buckets after [`Layout::deepen`].
    pub(super) fn buckets_when_deeper(&self) -> usize {
        self.buckets.len() + (2 << self.depth)
    }

    /// Adds a level, which doubles the capacity.
    pub fn deepen(&mut self) {
        self.buckets.resize(self.buckets_when_deeper(), Default::default());
        self.depth += 1;
    }

    /// The number of blocks in the stash, for measuring its bound. This is not oblivious.
    pub fn dangerously_count_stash(&self) -> usize {
        self.buckets[..self.stash_buckets].as_flattened().iter().filter(|tag| tag.id != 0).count()
    }

    /// The buckets from the root to a public leaf.
    fn path(&self, leaf: u32) -> impl Iterator<Item = usize> + use<> {
        let root = self.stash_buckets;
        (0..=self.depth).map(move |level| {
            let above = (1 << level) - 1;
            root + above + (leaf as usize & above)
        })
    }

    /// Takes block `id` out of the stash or the path to the public `leaf`. The moves select its
    /// slot, or none if `id` is zero.
    pub fn take(&mut self, id: u64, leaf: u32) -> Vec<Move> {
        let buckets = (0..self.stash_buckets).chain(self.path(leaf));
        let take_from = |bucket: usize| {
            let slots = self.buckets[bucket].each_mut().map(|tag| {
                let found = Mask::equal(tag.id, id) & !tag.is_empty();
                tag.id = found.select(0, tag.id);
                found
            });
            Move { bucket, slots }
        };
        buckets.map(take_from).collect()
    }

    /// Puts a block into the stash, or pretends to if the tag is empty. The moves are swaps with
    /// a hand that holds the block. Returns `None` if there was no room, which is thereby public.
    /// Pretending needs room too, or an overflow would show that the lookup was a hit.
    pub fn stash(&mut self, mut hand: Tag) -> Option<Vec<Move>> {
        let mut had_room = Mask::NO;
        let put_into = |bucket: usize| {
            let slots = self.buckets[bucket].each_mut().map(|tag| {
                had_room = had_room | tag.is_empty();
                let fits = tag.is_empty() & !hand.is_empty();
                tag.swap_if(fits, &mut hand);
                fits
            });
            Move { bucket, slots }
        };
        let moves = (0..self.stash_buckets).map(put_into).collect();
        had_room.reveal().then_some(moves)
    }

    /// Moves blocks down the next path of a fixed order, in one pass with one block in hand. The
    /// moves are swaps with that hand, which starts and ends empty.
    pub fn evict(&mut self) -> Vec<Move> {
        let leaf = self.next_eviction;
        self.next_eviction = (leaf + 1) % self.leaves();
        let mut stops = self.survey(leaf);
        choose_carries(&mut stops);

        let mut hand = Tag::default();
        let mut moves = Vec::with_capacity(self.stash_buckets + stops.len());
        for stop in stops {
            // A stop that gives and receives gets the new block in the place of the old.
            let chosen = stop.gives.select(stop.deepest, stop.vacancy);
            let mut slot = 0;
            for bucket in stop.buckets {
                let slots = self.buckets[bucket].each_mut().map(|tag| {
                    let swap = (stop.gives | stop.receives) & Mask::equal(slot, chosen);
                    tag.swap_if(swap, &mut hand);
                    slot += 1;
                    swap
                });
                moves.push(Move { bucket, slots });
            }
        }
        moves
    }

    /// From the stash to the leaf, finds for each stop the earlier block that may go deepest.
    /// This is the paper's PrepareDeepest. A level is written as `1 << level`, and no level as 0.
    fn survey(&self, leaf: u32) -> Vec<Stop> {
        // A block's path leaves this one at the lowest bit in which their leaves differ.
        let reach = |tag: &Tag| {
            let differing = u64::from(tag.leaf ^ leaf | self.leaves());
            tag.is_empty().select(0, differing & differing.wrapping_neg())
        };
        let path = self.path(leaf).map(|bucket| bucket..bucket + 1);
        let (mut goal, mut source) = (0, 0);
        let mut stops = Vec::with_capacity(self.depth as usize + 2);
        for (index, buckets) in (0..).zip(std::iter::once(0..self.stash_buckets).chain(path)) {
            let level_above = 1 << index >> 2;
            let reachable = Mask::less(level_above, goal);
            let mut stop = Stop { buckets, reachable, source, ..Stop::default() };
            let mut best = 0;
            for (slot, tag) in (0..).zip(self.buckets[stop.buckets.clone()].as_flattened()) {
                let (reach, empty) = (reach(tag), tag.is_empty());
                let deeper = Mask::less(best, reach);
                best = deeper.select(reach, best);
                stop.deepest = deeper.select(slot, stop.deepest);
                stop.vacancy = empty.select(slot, stop.vacancy);
                stop.has_vacancy = stop.has_vacancy | empty;
            }
            stops.push(stop);

            let deeper = Mask::less(goal, best);
            (goal, source) = (deeper.select(best, goal), deeper.select(index, source));
        }
        stops
    }
}

/// From the leaf to the stash, decides which stops give up their deepest block and which receive
/// one, so that no two carries overlap. This is the paper's PrepareTarget.
fn choose_carries(stops: &mut [Stop]) {
    let (mut awaited, mut source) = (Mask::NO, 0);
    for (index, stop) in stops.iter_mut().enumerate().rev() {
        stop.gives = awaited & Mask::equal(index as u64, source);
        awaited = awaited & !stop.gives;
        stop.receives = stop.reachable & (stop.gives | (stop.has_vacancy & !awaited));
        source = stop.receives.select(stop.source, source);
        awaited = awaited | stop.receives;
    }
}
