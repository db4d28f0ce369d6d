//! The memory that the stack's enclave shares with the forwarder: a ring of packets each way.
//!
//! It stands for a network, which may lose or damage any packet, so nothing in it is fatal and a
//! forwarder may come and go. A hostile host can:
//! - Change any word between two reads. Each is read once, into private memory, and only the copy
//!   is checked and used. Each end keeps its own position and never reads it back.
//! - Write any counter or length. A wrong one loses packets; every index is reduced to the ring.
//! - Harvest stale data through narrow or unaligned accesses. All are to whole, aligned words.
//! - Read every word. Padding is zero, never what a buffer happened to hold.
//! - Fill the ring as fast as it is read. A batch ends where the writer stood at its start.
//! - Fake or hide the enclave's sleep, which costs a needless wake-up or a delay.

use std::alloc::{Layout, alloc_zeroed, handle_alloc_error};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use tunic_sockets_core::words::{self, word_of};

/// The packets that a ring holds.
pub const SLOTS: u64 = 2048;
/// A slot is a length and a packet.
const SLOT_WORDS: usize = 192;
/// The longest packet.
pub const MAX_PACKET: usize = 8 * (SLOT_WORDS - 1);

/// Changes with the layout.
const VERSION: u64 = u64::from_le_bytes(*b"tunicpk1");

/// A word with a cache line to itself.
#[repr(C, align(64))]
struct Line(AtomicU64);

/// How many packets have ever entered and left a ring, modulo 2⁶⁴.
#[repr(C)]
struct Positions {
    written: Line,
    read: Line,
}

#[repr(C, align(4096))]
struct Slots([[AtomicU64; SLOT_WORDS]; SLOTS as usize]);

/// All of the shared memory. It starts as zeros, and any content is a valid value.
#[repr(C)]
pub struct Memory {
    version: AtomicU64,
    bell_port: AtomicU64,
    asleep: Line,
    inward: Positions,
    outward: Positions,
    inward_slots: Slots,
    outward_slots: Slots,
}

// The forwarder has these numbers in C.
const _: () = assert!(size_of::<Memory>() == 6_295_552);
const _: () = assert!(std::mem::offset_of!(Memory, outward) == 256);

/// Where a [`Memory`] counts the packets that the enclave has sent.
pub const SENT_OFFSET: u64 = std::mem::offset_of!(Memory, outward.written) as u64;

impl Memory {
    /// Private memory, for two ends in one process.
    #[allow(unsafe_code)]
    pub fn zeroed() -> Box<Self> {
        let layout = Layout::new::<Self>();
        // SAFETY: the block has the type's layout, and the type is all atomics, for which zero is
        // valid. It is too large for the stack.
        unsafe {
            let block = alloc_zeroed(layout);
            if block.is_null() { handle_alloc_error(layout) } else { Box::from_raw(block.cast()) }
        }
    }
}

/// A counter or a length that its writer cannot have meant.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

/// One ring, and how far its two ends have come as far as we know.
struct Ring<'m> {
    positions: &'m Positions,
    slots: &'m Slots,
    written: u64,
    read: u64,
}

impl<'m> Ring<'m> {
    fn new(positions: &'m Positions, slots: &'m Slots) -> Self {
        Self { positions, slots, written: 0, read: 0 }
    }

    fn slot(&self, position: u64) -> &'m [AtomicU64; SLOT_WORDS] {
        &self.slots.0[(position % SLOTS) as usize]
    }

    fn len(&self) -> u64 {
        self.written.wrapping_sub(self.read)
    }
}

/// One end of both rings.
pub struct Port<'m> {
    memory: &'m Memory,
    incoming: Ring<'m>,
    outgoing: Ring<'m>,
}

impl<'m> Port<'m> {
    /// Takes the enclave's end of fresh memory, and names the UDP port that wakes it.
    pub fn enclave(memory: &'m Memory, bell_port: u16) -> Self {
        memory.bell_port.store(bell_port.into(), SeqCst);
        memory.version.store(VERSION, SeqCst);
        let Self { incoming, outgoing, .. } = Self::forwarder(memory);
        Self { memory, incoming: outgoing, outgoing: incoming }
    }

    /// Takes the other end of fresh memory.
    pub fn forwarder(memory: &'m Memory) -> Self {
        Self {
            memory,
            incoming: Ring::new(&memory.outward, &memory.outward_slots),
            outgoing: Ring::new(&memory.inward, &memory.inward_slots),
        }
    }

    /// Whether the other end has written anything beyond what was received.
    #[inline]
    pub fn has_packets(&self) -> bool {
        self.incoming.positions.written.0.load(Acquire) != self.incoming.read
    }

    /// Fixes what [`Self::receive`] yields next: at most `most` packets.
    pub fn start_batch(&mut self, most: u64) -> Result<(), Malformed> {
        let ring = &mut self.incoming;
        ring.written = ring.positions.written.0.load(Acquire);
        if ring.len() > SLOTS {
            ring.read = ring.written;
            return Err(Malformed);
        }
        ring.written = ring.read.wrapping_add(ring.len().min(most));
        Ok(())
    }

    /// Replaces the content of `packet` with the batch's next packet.
    pub fn receive(&mut self, packet: &mut Vec<u8>) -> Option<Result<(), Malformed>> {
        let ring = &mut self.incoming;
        if ring.len() == 0 {
            ring.positions.read.0.store(ring.read, Release);
            return None;
        }
        let [len, content @ ..] = ring.slot(ring.read);
        ring.read = ring.read.wrapping_add(1);
        let len = len.load(Relaxed) as usize;
        if !(1..=MAX_PACKET).contains(&len) {
            return Some(Err(Malformed));
        }
        packet.clear();
        words::append(packet, &content[..len.div_ceil(8)]);
        packet.truncate(len);
        Some(Ok(()))
    }

    /// Whether [`Self::send`] would take a packet.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        let ring = &mut self.outgoing;
        if ring.len() >= SLOTS {
            ring.read = ring.positions.read.0.load(Acquire);
        }
        ring.len() < SLOTS
    }

    /// Appends a packet, which the other end sees after [`Self::publish`]. One that does not fit
    /// is lost.
    pub fn send(&mut self, packet: &[u8]) {
        if packet.len() > MAX_PACKET || !self.has_room() {
            return;
        }
        let ring = &mut self.outgoing;
        let [len, content @ ..] = ring.slot(ring.written);
        ring.written = ring.written.wrapping_add(1);
        len.store(packet.len() as u64, Relaxed);
        let whole = words::store(content, packet);
        if whole < packet.len() {
            content[whole / 8].store(word_of(&packet[whole..]), Relaxed);
        }
    }

    /// Shows the other end what was sent.
    pub fn publish(&self) {
        self.outgoing.positions.written.0.store(self.outgoing.written, Release);
    }

    /// Asks the forwarder for a wake-up. `false` if a packet has come already.
    pub fn fall_asleep(&self) -> bool {
        // These mend a counter that was overwritten.
        self.publish();
        self.incoming.positions.read.0.store(self.incoming.read, Release);
        self.memory.asleep.0.store(1, Relaxed);
        // Pairs with the forwarder's fence: we see its packet, or it sees our flag.
        fence(SeqCst);
        !self.has_packets()
    }

    /// Says that we need no wake-up.
    pub fn wake_up(&self) {
        self.memory.asleep.0.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests;
