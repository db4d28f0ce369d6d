//! A queue of frames in shared memory, with one writer and one reader.
//!
//! A hostile host can:
//! - Change any word between two reads. Each is read once, into private memory, and only the copy
//!   is checked and used. Each end keeps its own position and never reads it back.
//! - Write any counter or length. Each is checked against the ring's size, and every index is
//!   reduced to the ring besides.
//! - Harvest stale data through narrow or unaligned accesses (CVE-2022-21233, CVE-2022-21166). The
//!   memory is a slice of `AtomicU64`, so every access is to whole, aligned words.
//! - Read every word. Padding is zero, never what a buffer happened to hold.
//!
//! A frame is its two lengths, a check word, a message and a payload. The check word is no defence,
//! as the host can compute it. It turns accidental damage, which could lose an event and leave a
//! connection waiting for ever, into a stop.

use std::hash::Hasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::message::{CounterHasher, MAX_PAYLOAD};
use crate::words::{self, word_of};
use crate::{Fault, sealed};

/// The words of a ring's data.
const CAPACITY: u64 = 1 << 17;
/// Each counter has a cache line to itself.
const WRITTEN: usize = 0;
const READ: usize = 8;
const DATA: usize = 16;
/// The words that a ring takes up.
pub const WORDS: usize = DATA + CAPACITY as usize;

pub const MAX_MESSAGE: usize = 320;
/// A sealed batch is the longest payload.
const MAX_FRAME: usize = MAX_PAYLOAD + sealed::PADDING;
const HEADER_WORDS: u64 = 2;

fn words_for(len: usize) -> u64 {
    len.div_ceil(8) as u64
}

fn check_word(position: u64, lengths: u64, message: &[u8]) -> u64 {
    let mut hasher = CounterHasher::default();
    hasher.write_u64(!position);
    hasher.write_u64(lengths);
    hasher.write(message);
    hasher.finish()
}

#[derive(Clone, Copy)]
pub struct Ring<'m>(pub &'m [AtomicU64; WORDS]);

impl Ring<'_> {
    fn at(&self, position: u64) -> &AtomicU64 {
        &self.0[DATA + (position % CAPACITY) as usize]
    }

    /// The words from `position` to the ring's end, and those before.
    fn starting_at(&self, position: u64) -> [&[AtomicU64]; 2] {
        let (before, after) = self.0[DATA..].split_at((position % CAPACITY) as usize);
        [after, before]
    }

    /// The only way out of private memory. Returns the position after the bytes.
    fn copy_out(self, position: u64, bytes: &[u8]) -> u64 {
        let (mut whole, last) = bytes.split_at(bytes.len() / 8 * 8);
        for shared in self.starting_at(position) {
            whole = &whole[words::store(shared, whole)..];
        }
        let end = position + words_for(bytes.len());
        if !last.is_empty() {
            self.at(end - 1).store(word_of(last), Relaxed);
        }
        end
    }

    /// The only way into private memory. Returns the position after the bytes.
    fn copy_in(self, position: u64, len: usize, bytes: &mut Vec<u8>) -> u64 {
        bytes.clear();
        let [after, before] = self.starting_at(position);
        let count = len.div_ceil(8);
        words::append(bytes, &after[..count.min(after.len())]);
        words::append(bytes, &before[..count.saturating_sub(after.len())]);
        bytes.truncate(len);
        position + words_for(len)
    }
}

pub struct Writer<'m> {
    ring: Ring<'m>,
    written: u64,
    /// The reader's position when we last looked.
    read: u64,
}

impl<'m> Writer<'m> {
    pub fn new(ring: Ring<'m>) -> Self {
        Self { ring, written: 0, read: 0 }
    }

    /// Appends a frame. `false` if it does not fit yet.
    pub fn write(&mut self, message: &[u8], payload: &[u8]) -> Result<bool, Fault> {
        let end = self.written + HEADER_WORDS + words_for(message.len()) + words_for(payload.len());
        if end - self.read > CAPACITY {
            let read = self.ring.0[READ].load(Acquire);
            if !(self.read..=self.written).contains(&read) {
                return Err(Fault::Counter);
            }
            self.read = read;
            if end - read > CAPACITY {
                return Ok(false);
            }
        }
        let lengths = (message.len() as u64) << 32 | payload.len() as u64;
        self.ring.at(self.written).store(lengths, Relaxed);
        self.ring.at(self.written + 1).store(check_word(self.written, lengths, message), Relaxed);
        let after_message = self.ring.copy_out(self.written + HEADER_WORDS, message);
        self.written = self.ring.copy_out(after_message, payload);
        self.publish();
        Ok(true)
    }

    pub fn publish(&self) {
        self.ring.0[WRITTEN].store(self.written, Release);
    }
}

pub struct Reader<'m> {
    ring: Ring<'m>,
    read: u64,
    /// The writer's position when we last looked.
    written: u64,
}

impl<'m> Reader<'m> {
    pub fn new(ring: Ring<'m>) -> Self {
        Self { ring, read: 0, written: 0 }
    }

    /// Looks how far the writer has come. `true` if there is a frame to read.
    pub fn refresh(&mut self) -> Result<bool, Fault> {
        let written = self.ring.0[WRITTEN].load(Acquire);
        if !(self.written..=self.read + CAPACITY).contains(&written) {
            return Err(Fault::Counter);
        }
        self.written = written;
        Ok(written > self.read)
    }

    /// Takes a frame. `false` if there is none up to where [`Self::refresh`] looked.
    pub fn read(&mut self, message: &mut Vec<u8>, payload: &mut Vec<u8>) -> Result<bool, Fault> {
        if self.read == self.written {
            return Ok(false);
        }
        let lengths = self.ring.at(self.read).load(Relaxed);
        let (message_len, payload_len) = ((lengths >> 32) as usize, lengths as u32 as usize);
        let words = HEADER_WORDS + words_for(message_len) + words_for(payload_len);
        if message_len > MAX_MESSAGE || payload_len > MAX_FRAME || words > self.written - self.read
        {
            return Err(Fault::Frame);
        }
        let after_message = self.ring.copy_in(self.read + HEADER_WORDS, message_len, message);
        if self.ring.at(self.read + 1).load(Relaxed) != check_word(self.read, lengths, message) {
            return Err(Fault::Frame);
        }
        self.read = self.ring.copy_in(after_message, payload_len, payload);
        self.publish();
        Ok(true)
    }

    pub fn publish(&self) {
        self.ring.0[READ].store(self.read, Release);
    }
}

#[cfg(test)]
mod tests;
