//! The linear scan: every lookup reads every block.

use std::sync::Arc;

use crate::cpu::GROUP;
use crate::secret::Mask;
use crate::{Block, Kernel, Key};

/// ORs the block of each secret key, if `rows` have one, into the same place in `outs`. One pass
/// serves all the keys: a group of blocks stays in the cache until each has had it.
pub fn read(kernel: Kernel, rows: &[(Key, Arc<Block>)], keys: &[Key], outs: &mut [Block]) {
    for group in rows.chunks(GROUP) {
        // A short group repeats its last row, which an OR does not notice.
        let group: [_; GROUP] = std::array::from_fn(|i| &group[i.min(group.len() - 1)]);
        for (wanted, out) in keys.iter().zip(&mut *outs) {
            let masks = group.map(|(key, _)| Mask::same_key(key, wanted));
            kernel.gather(out, group.map(|(_, block)| &**block), &masks);
        }
    }
}
