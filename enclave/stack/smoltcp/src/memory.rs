//! The connections' buffers. One is lent only while it holds data, so an idle connection has
//! none, and a busy stack passes the same few around.

use tunic_sockets_core::window::Ledger;

use crate::limits::{ALL_BUFFERS, BUFFER};

const SMALLEST: usize = 512;
const SIZES: usize = BUFFER.ilog2() as usize + 1;
/// The most that is kept for the next borrower.
const SPARE_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Memory {
    /// Our copy of the sockets' books on what they have received and not yet passed on.
    pub inbound: Ledger,
    lent: usize,
    /// By the logarithm of their size.
    spares: [Vec<Vec<u8>>; SIZES],
    spare_bytes: usize,
}

impl Memory {
    pub fn lent(&self) -> usize {
        self.lent
    }

    pub fn is_tight(&self) -> bool {
        self.lent >= ALL_BUFFERS
    }

    /// A buffer of at least `len` bytes, with any content.
    pub fn lend(&mut self, len: usize) -> Vec<u8> {
        if len == 0 {
            return Vec::new();
        }
        let size = len.max(SMALLEST).next_power_of_two();
        self.lent += size;
        let spare = self.spares.get_mut(size.ilog2() as usize).and_then(Vec::pop);
        spare.inspect(|_| self.spare_bytes -= size).unwrap_or_else(|| vec![0; size])
    }

    pub fn take_back(&mut self, buffer: Vec<u8>) {
        self.lent -= buffer.len();
        let spares = buffer.len().checked_ilog2().and_then(|log| self.spares.get_mut(log as usize));
        if let Some(spares) = spares.filter(|_| self.spare_bytes + buffer.len() <= SPARE_BYTES) {
            self.spare_bytes += buffer.len();
            spares.push(buffer);
        }
    }
}

/// Whether a buffer of `capacity` is wasted on `len` bytes.
pub fn is_wasted(len: usize, capacity: usize) -> bool {
    if len == 0 { capacity > 0 } else { capacity >= 8 * len.max(8 * SMALLEST) }
}
