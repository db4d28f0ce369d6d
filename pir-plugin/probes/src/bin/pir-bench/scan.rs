//! The scan in each kernel, and plain reads of the very same blocks.

use std::arch::is_x86_feature_detected;
use std::hint::black_box;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tunic_pir_plugin::{BLOCK_LEN, Block, Kernel, Key, MAX_BATCH, Rows, scan};
use tunic_pir_probes::{kernel_name, key};

pub struct Bench {
    /// In the order of the scan, which is not that of their addresses.
    rows: Vec<(Key, Arc<Block>)>,
    /// The same blocks, as the scan takes them.
    map: Rows<Arc<Block>>,
}

impl Bench {
    pub fn new(records: usize) -> Bench {
        let row = |number| (key(number), Arc::new(Block([number as u8 | 1; BLOCK_LEN])));
        let mut rows: Vec<_> = (0..records).map(row).collect();
        rows.sort_by_key(|row| row.0);
        Bench { map: rows.iter().cloned().collect(), rows }
    }

    pub fn describe(&self) -> Value {
        let kernels: Vec<_> = Kernel::available().into_iter().map(kernel_name).collect();
        json!({ "kernels": kernels, "best": kernel_name(Kernel::best()), "batch": MAX_BATCH })
    }

    pub fn obey(&self, verb: &str, count: usize) -> Result<Value> {
        for _ in 0..count {
            match verb.split_once('-') {
                Some(("read", "1")) => self.read::<1>(),
                Some(("read", "4")) => self.read::<4>(),
                Some(("scan", kernel)) => self.scan(kernel, 1)?,
                Some(("batch", kernel)) => self.scan(kernel, MAX_BATCH)?,
                _ => bail!("there is no verb {verb}"),
            }
        }
        Ok(json!({}))
    }

    fn scan(&self, kernel: &str, queries: usize) -> Result<()> {
        let kernel = tunic_pir_probes::kernel(kernel)?;
        let keys: Vec<Key> = self.rows.iter().take(queries).map(|row| row.0).collect();
        let mut outs = vec![Block::ZERO; keys.len()];
        scan::read(kernel, &self.map, &keys, &mut outs);
        ensure!(outs.iter().zip(&self.rows).all(|(out, row)| *out == *row.1), "a block is wrong");
        Ok(())
    }

    fn read<const STREAMS: usize>(&self) {
        #[target_feature(enable = "avx2")]
        unsafe fn with_avx2<const STREAMS: usize>(rows: &[(Key, Arc<Block>)]) -> u8 {
            or_of_all::<STREAMS>(rows)
        }

        black_box(if is_x86_feature_detected!("avx2") {
            // SAFETY: the CPU has AVX2.
            unsafe { with_avx2::<STREAMS>(&self.rows) }
        } else {
            or_of_all::<STREAMS>(&self.rows)
        });
    }
}

/// Reads `STREAMS` blocks side by side, as the scan does with four, and stores nothing.
#[inline(always)]
fn or_of_all<const STREAMS: usize>(rows: &[(Key, Arc<Block>)]) -> u8 {
    rows.chunks(STREAMS).fold(0, |all, group| {
        let blocks: [&Block; STREAMS] = std::array::from_fn(|i| &*group[i.min(group.len() - 1)].1);
        (0..BLOCK_LEN).fold(all, |all, at| blocks.iter().fold(all, |all, block| all | block.0[at]))
    })
}
