//! A store that gives right answers and leaks on purpose. Each check must catch it.

use std::hint::black_box;

use tunic_pir_plugin::Key;
use tunic_pir_probes::{descriptor, key};

pub struct LeakyStore {
    rows: Vec<(Key, Vec<u8>)>,
}

impl LeakyStore {
    pub fn new(services: usize) -> LeakyStore {
        LeakyStore { rows: (0..services).map(|n| (key(n), descriptor(n, 100))).collect() }
    }

    /// Stops at the row that it wants.
    pub fn find_by_branch(&self, wanted: &Key) -> Option<&[u8]> {
        self.rows.iter().find(|(key, _)| key == wanted).map(|(_, descriptor)| &descriptor[..])
    }

    /// Finds the row with no branch, but then reads that row alone. Returns its length.
    pub fn find_by_address(&self, wanted: &Key) -> usize {
        let lengths: [usize; 256] =
            std::array::from_fn(|row| self.rows.get(row).map_or(0, |row| row.1.len()));
        let mut found = u8::MAX;
        for (row, (key, _)) in (0..).zip(&self.rows) {
            let differing = key.iter().zip(wanted).fold(0, |bits, (a, b)| bits | (a ^ b));
            let mask = (u16::from(black_box(differing)).wrapping_sub(1) >> 8) as u8;
            found ^= black_box(mask) & (found ^ row);
        }
        black_box(&lengths)[usize::from(found)]
    }

    /// The leaf of an ORAM that never gives a block a new one. Over all keys it is uniform.
    pub fn fixed_leaf(key: &Key, leaves: u32) -> u32 {
        u32::from_le_bytes([key[0], key[1], key[2], key[3]]) % leaves
    }
}
