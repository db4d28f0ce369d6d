//! All of the crate's `unsafe`: two operations on blocks, a barrier for the optimiser, and
//! valgrind's marks.
//!
//! The vector code is assembly, so no compiler can add a branch to it. Each routine is one loop
//! over whole blocks, whose only branch tests the offset. Masks and data enter vector registers
//! alone. AVX-512's mask registers are not used: a masked load or store may skip the memory that it
//! does not need.
//!
//! Under SGX the host answers CPUID. By lying it can choose a slower kernel, or one that faults at
//! its first instruction. All kernels are oblivious, so it learns nothing either way.

use std::arch::{asm, is_x86_feature_detected};

use crate::record::{BLOCK_LEN, Block};
use crate::secret::Mask;

/// How many blocks one call takes. Reading them side by side keeps more loads in flight.
pub(crate) const GROUP: usize = 4;

// The loops take 64 bytes a turn, and have no tail.
const _: () = assert!(BLOCK_LEN.is_multiple_of(64) && align_of::<Block>() == 64);

/// Block operations in an instruction set that this CPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel(Isa);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Isa {
    Portable,
    Avx2,
    Avx512,
}

/// For each vector of `$first`: loads it into register 0, runs `$step` once for each of the four
/// `$blocks`, and stores it again. A step finds its block's vector at `[\block + rax]`, its mask
/// in register `\mask`, and may use registers 5 and 6.
macro_rules! each_vector {
    ($first:expr, $blocks:expr, $masks:expr, $reg:literal, $width:literal, $($step:literal),+) => {
        asm!(
            concat!("vpbroadcastq ", $reg, "1, qword ptr [rsi]"),
            concat!("vpbroadcastq ", $reg, "2, qword ptr [rsi + 8]"),
            concat!("vpbroadcastq ", $reg, "3, qword ptr [rsi + 16]"),
            concat!("vpbroadcastq ", $reg, "4, qword ptr [rsi + 24]"),
            ".macro tunic_pir_step block, mask",
            $($step,)+
            ".endm",
            "xor eax, eax",
            ".p2align 5",
            "2:",
            // A prefetch past a block's end cannot fault.
            "prefetcht0 [r8 + rax + 256]",
            "prefetcht0 [r9 + rax + 256]",
            "prefetcht0 [r10 + rax + 256]",
            "prefetcht0 [r11 + rax + 256]",
            concat!(".rept 64 / ", $width),
            concat!("vmovaps ", $reg, "0, [rdi + rax]"),
            concat!("tunic_pir_step r8, ", $reg, "1"),
            concat!("tunic_pir_step r9, ", $reg, "2"),
            concat!("tunic_pir_step r10, ", $reg, "3"),
            concat!("tunic_pir_step r11, ", $reg, "4"),
            concat!("vmovaps [rdi + rax], ", $reg, "0"),
            concat!("add rax, ", $width),
            ".endr",
            "cmp rax, {len}",
            "jb 2b",
            "vzeroupper",
            ".purgem tunic_pir_step",
            len = const BLOCK_LEN,
            in("rdi") $first,
            in("rsi") $masks,
            in("r8") $blocks[0],
            in("r9") $blocks[1],
            in("r10") $blocks[2],
            in("r11") $blocks[3],
            clobber_abi("C"),
            options(nostack),
        )
    };
}

impl Kernel {
    /// Every kernel that this CPU runs, slowest first.
    pub fn available() -> Vec<Kernel> {
        let all = [
            (Isa::Portable, true),
            (Isa::Avx2, is_x86_feature_detected!("avx2")),
            (Isa::Avx512, is_x86_feature_detected!("avx512f")),
        ];
        all.into_iter().filter(|&(_, present)| present).map(|(isa, _)| Kernel(isa)).collect()
    }

    /// The fastest kernel that this CPU runs.
    pub fn best() -> Kernel {
        Kernel::available().pop().unwrap_or(Kernel(Isa::Portable))
    }

    /// ORs into `out` each block whose mask is set. Reads them all.
    pub(crate) fn gather(self, out: &mut Block, blocks: [&Block; GROUP], masks: &[Mask; GROUP]) {
        match self.0 {
            Isa::Portable => {
                for (block, mask) in blocks.into_iter().zip(masks) {
                    let mask = mask.select(0xff, 0) as u8;
                    out.0.iter_mut().zip(&block.0).for_each(|(out, byte)| *out |= byte & mask);
                }
            }
            // SAFETY: `available` found AVX2. The loop stays within five aligned blocks and four
            // masks, all borrowed, and writes to `out` alone.
            Isa::Avx2 => unsafe {
                each_vector!(
                    out,
                    blocks,
                    masks,
                    "ymm",
                    32,
                    r"vpand ymm5, \mask, [\block + rax]",
                    r"vpor ymm0, ymm0, ymm5"
                );
            },
            // SAFETY: as above, with AVX-512F. Truth table 0xf8 is a | (b & c).
            Isa::Avx512 => unsafe {
                each_vector!(
                    out,
                    blocks,
                    masks,
                    "zmm",
                    64,
                    r"vpternlogq zmm0, \mask, [\block + rax], 0xf8"
                );
            },
        }
    }

    /// Exchanges `hand` with each block whose mask is set, in order. Rewrites them all.
    pub(crate) fn swap(self, hand: &mut Block, blocks: &mut [Block; GROUP], masks: &[Mask; GROUP]) {
        let pointers = |blocks: &mut [Block; GROUP]| blocks.each_mut().map(std::ptr::from_mut);
        match self.0 {
            Isa::Portable => {
                for (block, mask) in blocks.iter_mut().zip(masks) {
                    let mask = mask.select(0xff, 0) as u8;
                    for (held, byte) in hand.0.iter_mut().zip(&mut block.0) {
                        let difference = (*held ^ *byte) & mask;
                        *held ^= difference;
                        *byte ^= difference;
                    }
                }
            }
            // SAFETY: `available` found AVX2. The loop stays within four borrowed masks and five
            // aligned blocks, which are borrowed exclusively.
            Isa::Avx2 => unsafe {
                let blocks = pointers(blocks);
                each_vector!(
                    hand,
                    blocks,
                    masks,
                    "ymm",
                    32,
                    r"vmovaps ymm5, [\block + rax]",
                    r"vpxor ymm6, ymm5, ymm0",
                    r"vpand ymm6, ymm6, \mask",
                    r"vpxor ymm0, ymm0, ymm6",
                    r"vpxor ymm5, ymm5, ymm6",
                    r"vmovaps [\block + rax], ymm5"
                );
            },
            // SAFETY: as above, with AVX-512F. Truth table 0xb8 is b ? c : a.
            Isa::Avx512 => unsafe {
                let blocks = pointers(blocks);
                each_vector!(
                    hand,
                    blocks,
                    masks,
                    "zmm",
                    64,
                    r"vmovaps zmm5, [\block + rax]",
                    r"vmovaps zmm6, zmm5",
                    r"vpternlogq zmm5, \mask, zmm0, 0xb8",
                    r"vpternlogq zmm0, \mask, zmm6, 0xb8",
                    r"vmovaps [\block + rax], zmm5"
                );
            },
        }
    }
}

/// Returns `word`, of which the optimiser then knows nothing.
#[inline(always)]
pub(crate) fn opaque(mut word: u64) -> u64 {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(reg) word, options(pure, nomem, nostack, preserves_flags)) };
    word
}

/// Under valgrind, makes an error of every branch and address that depends on `value`.
/// Elsewhere it does nothing, so the crate needs no special build to be checked.
pub fn classify<T: ?Sized>(value: &mut T) {
    const MAKE_MEM_UNDEFINED: usize = 0x4d43_0001;
    tell_memcheck(MAKE_MEM_UNDEFINED, value);
}

/// Declares that the host may learn `value`. Each call needs a reason.
pub fn declassify<T: ?Sized>(value: &mut T) {
    const MAKE_MEM_DEFINED: usize = 0x4d43_0002;
    tell_memcheck(MAKE_MEM_DEFINED, value);
}

/// The borrow is exclusive so that the compiler reads `value` from memory again afterwards.
fn tell_memcheck<T: ?Sized>(request: usize, value: &mut T) {
    let len = size_of_val(value);
    let arguments = [request, std::ptr::from_mut(value).expose_provenance(), len, 0, 0, 0];
    // SAFETY: a CPU rotates rdi by twice its width and exchanges rbx with itself. Valgrind knows
    // the sequence as a request: it reads six words at rax, changes only its own records, and
    // answers in rdx.
    unsafe {
        asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") arguments.as_ptr(),
            inout("rdx") 0usize => _,
            options(nostack),
        );
    }
}
