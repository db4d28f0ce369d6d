//! Copies between shared words and private bytes. This is the crate's only `unsafe`.
//!
//! `rep movsq` is what Gramine uses at the same boundary: it touches each word once and never a
//! part of one, as CVE-2022-21233 and CVE-2022-21166 require. `memcpy` promises neither, and a
//! loop of atomic accesses is slower.

#![allow(unsafe_code)]

use std::arch::asm;
use std::sync::atomic::AtomicU64;

/// # Safety
/// `from` must be readable and `to` writable for `count` words, and they must not overlap.
unsafe fn copy(to: *mut u8, from: *const u8, count: usize) {
    // SAFETY: it accesses what the caller vouches for. Rust keeps the direction flag clear.
    unsafe {
        asm!(
            "rep movsq",
            inout("rdi") to => _,
            inout("rsi") from => _,
            inout("rcx") count => _,
            options(nostack, preserves_flags),
        );
    }
}

/// Stores as many whole words of `bytes` as fit, and returns how many bytes that was.
pub fn store(shared: &[AtomicU64], bytes: &[u8]) -> usize {
    let count = shared.len().min(bytes.len() / 8);
    // SAFETY: both slices hold `count` words, and atomics may be written through a shared borrow.
    unsafe { copy(shared.as_ptr().cast_mut().cast(), bytes.as_ptr(), count) };
    8 * count
}

/// Appends the words to `bytes`.
pub fn append(bytes: &mut Vec<u8>, shared: &[AtomicU64]) {
    let len = size_of_val(shared);
    bytes.reserve(len);
    // SAFETY: `len` bytes are reserved, and the copy fills them.
    unsafe {
        copy(bytes.as_mut_ptr().add(bytes.len()), shared.as_ptr().cast(), shared.len());
        bytes.set_len(bytes.len() + len);
    }
}

/// Up to 8 bytes as a word, padded with zeros.
pub fn word_of(chunk: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..chunk.len()].copy_from_slice(chunk);
    u64::from_le_bytes(word)
}
