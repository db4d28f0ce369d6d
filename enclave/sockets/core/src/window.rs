//! Back-pressure: how much may be on its way in one direction, for each socket and for all.
//!
//! A window is a limit and reserves nothing. Sender and receiver keep the same books, and the
//! receiver's are never the fuller, so it can refuse whatever they do not allow.

use std::collections::VecDeque;

/// What a socket may always have outstanding, so that stalled ones cannot starve it.
pub const BASE: usize = 16 << 10;
/// The most that one socket may have outstanding.
pub const MAX: usize = 256 << 10;
/// What all sockets together may have outstanding above their [`BASE`].
pub const SHARED: usize = 64 << 20;
/// What a datagram counts beyond its length.
pub const DATAGRAM_COST: usize = 256;
/// What a connection counts against its listener until the program accepts it.
pub const CONNECTION_COST: usize = 1 << 10;

/// One socket's outstanding bytes.
#[derive(Debug, Default)]
pub struct Window {
    outstanding: usize,
    /// Its bytes lie outside the enclave, where they take nobody's room.
    is_stalled: bool,
}

impl Window {
    /// Bytes sent and not yet acknowledged.
    pub fn outstanding(&self) -> usize {
        self.outstanding
    }

    fn counted(&self) -> usize {
        if self.is_stalled { 0 } else { self.outstanding }
    }
}

/// The books of all windows in one direction.
#[derive(Debug, Default)]
pub struct Ledger {
    above_base: usize,
    full: usize,
    at_base: usize,
    /// What may be outstanding beyond [`SHARED`].
    allowance: usize,
}

impl Ledger {
    /// How many more bytes fit. A datagram or a connection fits if one byte does.
    pub fn room(&self, window: &Window) -> usize {
        let shared = (SHARED + self.allowance).saturating_sub(self.above_base);
        let own = if window.is_stalled { 0 } else { MAX.saturating_sub(window.outstanding) };
        own.min(BASE.saturating_sub(window.outstanding) + shared)
    }

    /// Makes a receiver's books cover two senders, each of which knows only its own. The third
    /// share is for datagrams, with which either may overshoot.
    pub fn admit_second_sender(&mut self) {
        self.allowance = 2 * SHARED;
    }

    /// Whether any window can be without room.
    pub fn is_tight(&self) -> bool {
        self.full > 0 || self.above_base >= SHARED
    }

    /// Whether any window has used up its [`BASE`].
    #[cfg(feature = "helper")]
    pub fn has_one_at_base(&self) -> bool {
        self.at_base > 0
    }

    /// Whether half of what is shared is taken.
    #[cfg(feature = "helper")]
    pub fn is_crowded(&self) -> bool {
        self.above_base > SHARED / 2
    }

    /// Counts `amount` as outstanding.
    pub fn charge(&mut self, window: &mut Window, amount: usize) {
        self.set(window, window.outstanding + amount, false);
    }

    /// Counts `amount` as acknowledged. `false` if less than that is outstanding.
    #[must_use]
    pub fn release(&mut self, window: &mut Window, amount: usize) -> bool {
        window.outstanding.checked_sub(amount).map(|rest| self.set(window, rest, false)).is_some()
    }

    /// Takes a window off the books, and leaves it no room, until the next acknowledgement.
    pub fn stall(&mut self, window: &mut Window) {
        self.set(window, window.outstanding, true);
    }

    /// Forgets all that is outstanding.
    pub fn clear(&mut self, window: &mut Window) {
        self.set(window, 0, false);
    }

    fn set(&mut self, window: &mut Window, outstanding: usize, is_stalled: bool) {
        let old = std::mem::replace(window, Window { outstanding, is_stalled }).counted();
        let new = window.counted();
        self.above_base = self.above_base + new.saturating_sub(BASE) - old.saturating_sub(BASE);
        self.at_base = self.at_base + usize::from(new >= BASE) - usize::from(old >= BASE);
        self.full = self.full + usize::from(new >= MAX) - usize::from(old >= MAX);
    }
}

/// A few buffers that pass from socket to socket, so that an idle one holds none and a busy one
/// does not go to the allocator.
#[derive(Default)]
pub struct Spares(Vec<VecDeque<u8>>);

impl Spares {
    const KEPT: usize = 16;
    const WORTHWHILE: usize = BASE;

    /// Appends to a socket's buffer.
    pub fn append(&mut self, buffer: &mut VecDeque<u8>, bytes: &[u8]) {
        // A few bytes that are never read must not hold on to a large buffer.
        if buffer.capacity() == 0 && bytes.len() >= Self::WORTHWHILE {
            *buffer = self.0.pop().unwrap_or_default();
        }
        buffer.extend(bytes);
    }

    /// As [`Self::append`], but a long payload becomes an empty buffer without a copy.
    pub fn append_owned(&mut self, buffer: &mut VecDeque<u8>, payload: &mut Vec<u8>) {
        if buffer.is_empty() && payload.len() >= Self::WORTHWHILE {
            *buffer = std::mem::replace(payload, self.0.pop().unwrap_or_default().into()).into();
        } else {
            self.append(buffer, payload);
        }
    }

    /// Removes the first `len` bytes of a socket's buffer.
    pub fn remove(&mut self, buffer: &mut VecDeque<u8>, len: usize) {
        buffer.drain(..len);
        if buffer.is_empty() {
            let mut spare = std::mem::take(buffer);
            if spare.capacity() >= Self::WORTHWHILE && self.0.len() < Self::KEPT {
                spare.clear();
                self.0.push(spare);
            }
        } else if buffer.capacity() > 8 * buffer.len().max(BASE) {
            buffer.shrink_to_fit();
        }
    }
}
