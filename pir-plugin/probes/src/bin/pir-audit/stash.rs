//! How full the stash gets. This runs the store's own layout, without the blocks.

use anyhow::{Context, Result, anyhow, ensure};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};
use tunic_pir_plugin::oram::{EVICTIONS, Layout, STASH, Tag};

struct Simulation {
    layout: Layout,
    /// By block. A block's id is its place here, plus one.
    positions: Vec<u32>,
    random: Vec<u8>,
    /// How many times the stash needed this many slots.
    needed: Vec<u64>,
}

impl Simulation {
    fn random_leaf(&mut self) -> Result<u32> {
        if self.random.is_empty() {
            self.random.resize(1 << 16, 0);
            SystemRandom::new().fill(&mut self.random).map_err(|_| anyhow!("no randomness"))?;
        }
        Ok(self
            .random
            .drain(self.random.len() - 4..)
            .fold(0, |leaf, byte| leaf << 8 | u32::from(byte)))
    }

    fn put(&mut self, block: usize) -> Result<()> {
        self.positions[block] = self.random_leaf()?;
        let tag = Tag { id: block as u64 + 1, leaf: self.positions[block] };
        self.layout.stash(tag).context("the stash overflowed")?;
        self.needed[self.layout.dangerously_count_stash()] += 1;
        for _ in 0..EVICTIONS {
            self.layout.evict();
        }
        Ok(())
    }
}

/// Fills a tree as the store does, then reads its blocks in turn. That is the hardest order for the
/// stash: each access takes the block that has had the longest to sink, and puts it on top.
pub fn run(depth: u32, accesses: usize) -> Result<Value> {
    ensure!(depth <= 20, "the depth is over 20");
    let layout = Layout::new(STASH);
    let mut run =
        Simulation { layout, positions: vec![], random: vec![], needed: vec![0; STASH + 1] };
    let blocks = tunic_pir_plugin::oram::BLOCKS_PER_LEAF << depth;
    for block in 0..blocks {
        if block == run.layout.capacity() {
            run.layout.deepen();
        }
        run.positions.push(0);
        run.put(block)?;
    }
    for block in (0..blocks).cycle().take(accesses) {
        run.layout.take(block as u64 + 1, run.positions[block]);
        run.put(block)?;
    }
    while run.needed.last() == Some(&0) {
        run.needed.pop();
    }
    Ok(json!({ "blocks": blocks, "stash": STASH, "needed": run.needed }))
}
