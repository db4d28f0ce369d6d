//! Deciding on secrets without a branch, and telling valgrind which values are secret.
//!
//! Arithmetic on a secret must be `wrapping_*`: the release build checks for overflow, and that
//! check is a branch.

use derive_more::{BitAnd, BitOr, Not};

use crate::Key;
use crate::cpu::opaque;
pub use crate::cpu::{classify, declassify};

/// A secret truth value: all ones or all zeros. The default is false.
///
/// A compiler that knew this might turn a selection back into a branch. So every mask comes from
/// one function, which hides its result from the optimiser.
#[derive(Clone, Copy, Default, BitAnd, BitOr, Not)]
#[repr(transparent)]
pub(crate) struct Mask(u64);

impl Mask {
    pub const NO: Mask = Mask(0);

    /// The arithmetic shift copies the top bit into all the others.
    fn top_bit(word: u64) -> Mask {
        Mask(opaque((opaque(word) as i64 >> 63) as u64))
    }

    /// Zero alone has its top bit clear, and set once one is taken away.
    pub fn zero(word: u64) -> Mask {
        Mask::top_bit(!word & word.wrapping_sub(1))
    }

    pub fn equal(a: u64, b: u64) -> Mask {
        Mask::zero(a ^ b)
    }

    /// For numbers below 2^63, whose difference is negative just when `a < b`.
    pub fn less(a: u64, b: u64) -> Mask {
        Mask::top_bit(a.wrapping_sub(b))
    }

    #[inline]
    pub fn same_key(a: &Key, b: &Key) -> Mask {
        let word = |key: &Key, at: usize| u64::from_ne_bytes(std::array::from_fn(|i| key[at + i]));
        // Hiding each step keeps the compiler from seeing a comparison that could stop early.
        Mask::zero(
            (0..4).fold(0, |differing, i| opaque(differing | (word(a, 8 * i) ^ word(b, 8 * i)))),
        )
    }

    pub fn select(self, yes: u64, no: u64) -> u64 {
        no ^ (self.0 & (yes ^ no))
    }

    /// Makes the truth value public.
    pub fn reveal(mut self) -> bool {
        declassify(&mut self.0);
        self.0 != 0
    }
}
