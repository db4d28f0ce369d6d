//! What the emulator knows of Gramine 1.9: its OCALLs, and what it expects of CPUID.
//!
//! Few machines can make CPUID fault. But Gramine takes all that it knows of the CPU from one
//! OCALL, so the emulator corrects that call's answer on its way back in.

use std::arch::x86_64::_rdtsc;
use std::io;
use std::time::{Duration, Instant};

use crate::tracee::{Memory, Registers, number};

const OCALLS: &str = "exit mmap munmap cpuid open close read write pread pwrite fstat fionread \
    fsetnonblock fchmod fsync ftruncate mkdir getdents resume_thread setaffinity getaffinity \
    clone_thread create_process futex socket bind listen_simple listen accept connect \
    connect_simple recv send setsockopt shutdown gettime sched_yield poll rename delete";

/// A call from the enclave to its loader.
#[derive(Clone, Copy)]
pub struct Ocall {
    pub name: &'static str,
    arguments: u64,
}

impl Ocall {
    /// The call that an EEXIT from the first state save area makes.
    pub fn of(registers: &Registers) -> Self {
        let name = OCALLS.split(' ').nth(registers.rdi as usize).unwrap_or("other");
        Self { name, arguments: registers.rsi }
    }
}

/// What an enclave can do with the time-stamp counter.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Tsc {
    /// Read it, and learn its frequency
    Usable,
    /// Read it, but CPUID lists no frequency, as in many virtual machines
    Unlisted,
    /// Nothing: RDTSC faults, as on SGX1
    Faults,
}

pub fn rdtsc() -> u64 {
    // SAFETY: every x86-64 processor has it, and it touches no memory.
    unsafe { _rdtsc() }
}

/// The counter and the time, read with nothing in between.
fn tsc_and_time() -> (u64, Instant) {
    let read = |_| (rdtsc(), Instant::now(), rdtsc());
    let best = (0..32).map(read).min_by_key(|(before, _, after)| after.wrapping_sub(*before));
    best.map_or_else(|| (rdtsc(), Instant::now()), |(ticks, time, _)| (ticks, time))
}

/// Shows the host's features with the XSAVE layout and the counter of a Xeon.
pub struct Cpuid {
    pub tsc: Tsc,
    tsc_khz: u32,
}

impl Cpuid {
    pub fn new(tsc: Tsc) -> Self {
        let start = tsc_and_time();
        std::thread::sleep(Duration::from_millis(20));
        let end = tsc_and_time();
        let tsc_khz = end.0.wrapping_sub(start.0) as f64 / (end.1 - start.1).as_secs_f64() / 1e3;
        Self { tsc, tsc_khz: tsc_khz as u32 }
    }

    /// Corrects the answer to `ocall`, if that has asked for CPUID.
    pub fn correct(&self, ocall: Ocall, memory: &Memory) -> io::Result<()> {
        if ocall.name != "cpuid" {
            return Ok(());
        }
        let bytes = memory.read::<24>(ocall.arguments)?;
        let [leaf, subleaf, host @ ..] =
            std::array::from_fn::<_, 6, _>(|index| number(&bytes[4 * index..][..4]) as u32);
        let answer = self.answer(leaf, subleaf, host).map(u32::to_le_bytes);
        memory.write(ocall.arguments + 8, answer.as_flattened())
    }

    fn answer(&self, leaf: u32, subleaf: u32, [a, b, c, d]: [u32; 4]) -> [u32; 4] {
        const INVARIANT_TSC: u32 = 1 << 8;
        match (leaf, subleaf) {
            (0, _) => [0x1b, b, c, d],
            // Where Intel's XSAVE puts AVX-512 and PKRU. Gramine exits at AMD's offsets.
            (0xd, 5) => [a, 1088, c, d],
            (0xd, 6) => [a, 1152, c, d],
            (0xd, 7) => [a, 1664, c, d],
            (0xd, 9) => [a, 2688, c, d],
            (0x15, _) if self.tsc != Tsc::Unlisted => [1, 1000, self.tsc_khz, 0],
            (0x15 | 0x4000_0000, _) => [0; 4],
            (0x8000_0007, _) => [a, b, c, d | INVARIANT_TSC],
            _ => [a, b, c, d],
        }
    }
}
