//! What the processor says of SGX. The bits are those of CPUID in Intel's manual, volume 3D.

pub const DEVICE: &str = "/dev/sgx_enclave";

const FEATURES_LEAF: u32 = 0x07;
const SGX_LEAF: u32 = 0x12;
/// More sections of enclave memory than any machine has.
const MAX_SECTIONS: u32 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cpu {
    /// The processor has SGX.
    pub sgx: bool,
    /// The BIOS has turned it on, and has set memory aside for it.
    pub enabled: bool,
    /// Flexible launch control.
    pub flc: bool,
    pub sgx2: bool,
    /// The enclave page cache.
    pub epc_bytes: u64,
}

impl Cpu {
    pub fn probe() -> Self {
        Self::decode(cpuid)
    }

    /// `cpuid` gives EAX to EDX for a leaf and a subleaf.
    fn decode(cpuid: impl Fn(u32, u32) -> [u32; 4]) -> Self {
        // A leaf past the last one repeats that one's values.
        let [last_leaf, ..] = cpuid(0, 0);
        let read = |leaf, subleaf| if leaf <= last_leaf { cpuid(leaf, subleaf) } else { [0; 4] };
        let bit = |register: u32, number: u32| (register >> number) & 1 == 1;

        let [_, ebx, ecx, _] = read(FEATURES_LEAF, 0);
        if !bit(ebx, 2) {
            return Self::default();
        }
        let [instructions, ..] = read(SGX_LEAF, 0);
        let epc_bytes = (2..2 + MAX_SECTIONS)
            .map(|subleaf| read(SGX_LEAF, subleaf))
            .take_while(|[kind, ..]| kind & 0xf == 1)
            .map(|[.., low, high]| (u64::from(high & 0xf_ffff) << 32) | u64::from(low & !0xfff))
            .sum();
        Self {
            sgx: true,
            enabled: bit(instructions, 0) && epc_bytes > 0,
            flc: bit(ecx, 30),
            sgx2: bit(instructions, 1),
            epc_bytes,
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe, reason = "only older compilers call the instruction unsafe")]
fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    // SAFETY: every x86-64 processor has CPUID, and it touches no memory.
    let result = unsafe { std::arch::x86_64::__cpuid_count(leaf, subleaf) };
    [result.eax, result.ebx, result.ecx, result.edx]
}

#[cfg(not(target_arch = "x86_64"))]
fn cpuid(_: u32, _: u32) -> [u32; 4] {
    [0; 4]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_sockets(leaf: u32, subleaf: u32) -> [u32; 4] {
        match (leaf, subleaf) {
            (0, _) => [0x1b, 0, 0, 0],
            (FEATURES_LEAF, 0) => [0, 1 << 2, 1 << 30, 0],
            (SGX_LEAF, 0) => [0b11, 0, 0, 0],
            (SGX_LEAF, 2 | 3) => [0x0018_0001, 0x30, 0x8000_0002, 1],
            _ => [0; 4],
        }
    }

    #[test]
    fn the_sections_of_enclave_memory_add_up() {
        let expected = Cpu { sgx: true, enabled: true, flc: true, sgx2: true, epc_bytes: 12 << 30 };
        assert_eq!(Cpu::decode(two_sockets), expected);
    }

    #[test]
    fn sgx_without_memory_is_not_enabled() {
        let cpu = Cpu::decode(|leaf, sub| if sub < 2 { two_sockets(leaf, sub) } else { [0; 4] });
        assert!(cpu.sgx && !cpu.enabled);
    }

    #[test]
    fn leaves_that_the_processor_lacks_are_not_believed() {
        let cpu = Cpu::decode(|leaf, _| if leaf == 0 { [6, 0, 0, 0] } else { [!0; 4] });
        assert_eq!(cpu, Cpu::default());
    }
}
