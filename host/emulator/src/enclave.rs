//! What the CPU remembers of an enclave: its SECS, its TCSs and its pages' permissions.

pub const PAGE: u64 = 4096;

/// Enclaves lie below this address, so that a seccomp filter can tell their system calls.
pub const ADDRESS_LIMIT: u64 = 1 << 40;

pub const FLAG_INIT: u64 = 1;
pub const FLAG_DEBUG: u64 = 2;
pub const FLAG_MODE64BIT: u64 = 4;
pub const MISC_EXINFO: u32 = 1;

/// The bits of a page. The first three are the same in SECINFO and for `mmap`.
pub const READ: u8 = 1;
pub const WRITE: u8 = 2;
pub const ACCESS: u8 = 7;
pub const IS_TCS: u8 = 8;
pub const IS_ADDED: u8 = 16;

/// What reports tell and keys depend on.
#[derive(Clone, Copy, Default)]
pub struct Identity {
    pub flags: u64,
    pub xfrm: u64,
    pub misc: u32,
    pub mrenclave: [u8; 32],
    pub mrsigner: [u8; 32],
    pub product: u16,
    pub svn: u16,
}

/// Software cannot read a TCS, so it lives here and its page has no access.
#[derive(Clone, Copy)]
pub struct Tcs {
    pub address: u64,
    pub entry: u64,
    pub fs: u64,
    pub gs: u64,
    /// The first state save area, their number, and how many are in use.
    pub ssa: u64,
    pub nssa: u64,
    pub cssa: u64,
    pub is_busy: bool,
}

pub struct Enclave {
    pub base: u64,
    pub size: u64,
    pub ssa_frame_len: u64,
    pub identity: Identity,
    /// The EPCM: one byte for each page.
    pub pages: Vec<u8>,
    pub threads: Vec<Tcs>,
    /// MRENCLAVE so far. EINIT takes it.
    pub measuring: Option<openssl::sha::Sha256>,
}

impl Enclave {
    /// The bits of the page at `address`, if that is in the enclave's range.
    pub fn page(&self, address: u64) -> Option<u8> {
        self.pages.get((address.checked_sub(self.base)? / PAGE) as usize).copied()
    }
}
