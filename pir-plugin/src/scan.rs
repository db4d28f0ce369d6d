//! The linear scan: every lookup reads every block.

use std::sync::Arc;

use crate::cpu::GROUP;
use crate::secret::Mask;
use crate::{Block, Kernel, Key, Rows};

/// ORs the block of each secret key, if `rows` have one, into the same place in `outs`. One pass
/// serves all the keys: a group of blocks stays in the cache until each has had it.
pub fn read(kernel: Kernel, rows: &Rows<Arc<Block>>, keys: &[Key], outs: &mut [Block]) {
    let mut rows = rows.iter();
    while let Some(first) = rows.next() {
        // A short group repeats its first row, which an OR does not notice.
        let mut group = [first; GROUP];
        group[1..].iter_mut().zip(&mut rows).for_each(|(place, row)| *place = row);
        for (wanted, out) in keys.iter().zip(&mut *outs) {
            let masks = group.map(|(key, _)| Mask::same_key(key, wanted));
            kernel.gather(out, group.map(|(_, block)| &**block), &masks);
        }
    }
}
