//! One thread's ENCLU and asynchronous exits, after Intel's manual, volume 3D.

use anyhow::Result;
use tunic_attest::SimulatedCpu;

use crate::enclave::{Enclave, FLAG_INIT, MISC_EXINFO, READ, Tcs, WRITE};
use crate::keys::{self, Outcome};
use crate::tracee::{Memory, Registers, Thread};

const EREPORT: u32 = 0;
const EGETKEY: u32 = 1;
pub const EENTER: u32 = 2;
const ERESUME: u32 = 3;
pub const EEXIT: u32 = 4;
pub const ENCLU: [u8; 3] = [0x0f, 0x01, 0xd7];

const STATUS_FLAGS: u64 = 0x8d5;
const ZERO_FLAG: u64 = 0x40;
const RESUME_FLAG: u64 = 0x1_0000;

/// GPRSGX ends a state save area: 18 registers, then these words.
const GPRSGX_WORDS: usize = 23;
const OUTER_RSP: usize = 18;
const EXIT_INFO: usize = 20;
const FS_BASE: usize = 21;

/// An exception, by its vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    Divide = 0,
    Breakpoint = 3,
    InvalidOpcode = 6,
    GeneralProtection = 13,
    Page = 14,
    Simd = 19,
}

/// What a thread in enclave mode gets back when it leaves.
#[derive(Clone, Copy)]
pub struct Inside {
    tcs: usize,
    exit_handler: u64,
    fs: u64,
    gs: u64,
}

/// A stopped thread of a process that has an enclave.
pub struct Core<'a> {
    pub cpu: &'a SimulatedCpu,
    pub thread: Thread,
    pub memory: &'a Memory,
    pub enclave: &'a mut Enclave,
    pub inside: &'a mut Option<Inside>,
    pub registers: &'a mut Registers,
}

fn in_saved_order(r: &mut Registers) -> [&mut u64; 18] {
    let Registers { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, eflags, rip, .. } = r;
    let (r8, r9, r10, r11) = (&mut r.r8, &mut r.r9, &mut r.r10, &mut r.r11);
    let (r12, r13, r14, r15) = (&mut r.r12, &mut r.r13, &mut r.r14, &mut r.r15);
    [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, eflags, rip]
}

impl Core<'_> {
    /// Whether the thread is inside, and not handling an exception there.
    pub fn is_in_first_frame(&self) -> bool {
        self.inside.is_some_and(|inside| self.enclave.threads[inside.tcs].cssa == 0)
    }

    /// Executes ENCLU. Returns the fault that it causes, if any.
    pub fn enclu(&mut self) -> Result<Option<Exception>> {
        let Registers { rax, rbx, rcx, rdx, .. } = *self.registers;
        let own = self.enclave.identity;
        match (rax as u32, *self.inside) {
            (leaf @ (EENTER | ERESUME), None) => return self.enter(leaf == ERESUME),
            (EEXIT, Some(inside)) => {
                self.leave(inside, rbx);
                return Ok(None);
            }
            (EREPORT, Some(_)) => {
                let operands = [(rbx, 512, READ), (rcx, 128, READ), (rdx, 512, WRITE)];
                if let Some(fault) = self.fault_of(&operands) {
                    return Ok(Some(fault));
                }
                let (target, data) = (self.memory.read(rbx)?, self.memory.read(rcx)?);
                self.memory.write(rdx, &keys::ereport(self.cpu, &own, &target, &data)?)?;
            }
            (EGETKEY, Some(_)) => {
                if let Some(fault) = self.fault_of(&[(rbx, 512, READ), (rcx, 16, WRITE)]) {
                    return Ok(Some(fault));
                }
                self.registers.rax = match keys::egetkey(self.cpu, &own, &self.memory.read(rbx)?)? {
                    Outcome::Key(key) => self.memory.write(rcx, &key).map(|()| 0)?,
                    Outcome::Refused(code) => code,
                    Outcome::Malformed => return Ok(Some(Exception::GeneralProtection)),
                };
                self.registers.eflags &= !STATUS_FLAGS;
                self.registers.eflags |= if self.registers.rax == 0 { 0 } else { ZERO_FLAG };
            }
            _ => return Ok(Some(Exception::GeneralProtection)),
        }
        self.registers.rip += ENCLU.len() as u64;
        Ok(None)
    }

    /// Each operand is an address in the enclave, with its alignment and the access that it needs.
    fn fault_of(&self, operands: &[(u64, u64, u8)]) -> Option<Exception> {
        operands.iter().find_map(|&(address, alignment, access)| {
            match self.enclave.page(address).filter(|_| address.is_multiple_of(alignment)) {
                Some(bits) => (bits & access == 0).then_some(Exception::Page),
                None => Some(Exception::GeneralProtection),
            }
        })
    }

    /// The current state save area: its XSAVE region, and its GPRSGX.
    fn frame(&self, tcs: &Tcs) -> (u64, u64) {
        let start = tcs.ssa + tcs.cssa * self.enclave.ssa_frame_len;
        (start, start + self.enclave.ssa_frame_len - 8 * GPRSGX_WORDS as u64)
    }

    fn enter(&mut self, is_resuming: bool) -> Result<Option<Exception>> {
        let outer = *self.registers;
        let threads = &mut self.enclave.threads;
        let Some(index) = threads.iter().position(|tcs| tcs.address == outer.rbx) else {
            return Ok(Some(Exception::Page));
        };
        let tcs = &mut threads[index];
        let has_frame = if is_resuming { tcs.cssa > 0 } else { tcs.cssa < tcs.nssa };
        if self.enclave.identity.flags & FLAG_INIT == 0 || tcs.is_busy || !has_frame {
            return Ok(Some(Exception::GeneralProtection));
        }
        tcs.is_busy = true;
        tcs.cssa -= u64::from(is_resuming);
        let tcs = *tcs;
        let (exit_handler, fs, gs) = (outer.rcx, outer.fs_base, outer.gs_base);
        *self.inside = Some(Inside { tcs: index, exit_handler, fs, gs });

        let (xsave, gprsgx) = self.frame(&tcs);
        self.memory.write_words(gprsgx + 8 * OUTER_RSP as u64, [outer.rsp, outer.rbp])?;
        let r = &mut *self.registers;
        if is_resuming {
            let saved = self.memory.read_words::<GPRSGX_WORDS>(gprsgx)?;
            in_saved_order(r).into_iter().zip(saved).for_each(|(to, value)| *to = value);
            (r.fs_base, r.gs_base) = (saved[FS_BASE], saved[FS_BASE + 1]);
            let mut area = self.thread.xsave()?;
            self.memory.read_into(xsave, &mut area)?;
            self.thread.xrstor(&mut area)?;
        } else {
            (r.rax, r.rcx, r.rip) = (tcs.cssa, outer.rip + ENCLU.len() as u64, tcs.entry);
            (r.fs_base, r.gs_base) = (tcs.fs, tcs.gs);
        }
        Ok(None)
    }

    fn leave(&mut self, inside: Inside, to: u64) {
        let r = &mut *self.registers;
        (r.rip, r.rcx, r.fs_base, r.gs_base) = (to, inside.exit_handler, inside.fs, inside.gs);
        self.enclave.threads[inside.tcs].is_busy = false;
        *self.inside = None;
    }

    /// Saves the state of a thread that is inside, and hides it from the host. Without a fault,
    /// the cause is an interrupt. `address` is that of a page fault.
    pub fn exit_asynchronously(&mut self, fault: Option<Exception>, address: u64) -> Result<()> {
        const XSTATE_BV: usize = 512;
        let Some(inside) = *self.inside else { return Ok(()) };
        let tcs = self.enclave.threads[inside.tcs];
        let (xsave, gprsgx) = self.frame(&tcs);
        self.enclave.threads[inside.tcs].cssa += 1;

        let needs_exinfo = matches!(fault, Some(Exception::GeneralProtection | Exception::Page));
        let reported =
            fault.filter(|_| !needs_exinfo || self.enclave.identity.misc & MISC_EXINFO != 0);
        let r = &mut *self.registers;
        let mut saved = self.memory.read_words::<GPRSGX_WORDS>(gprsgx)?;
        saved.iter_mut().zip(in_saved_order(r)).for_each(|(to, value)| *to = *value);
        saved[EXIT_INFO] = reported.map_or(0, exit_info);
        (saved[FS_BASE], saved[FS_BASE + 1]) = (r.fs_base, r.gs_base);
        self.memory.write_words(gprsgx, saved)?;
        if reported.is_some() && needs_exinfo {
            const FROM_USER_MODE: u64 = 4;
            self.memory.write_words(gprsgx - 16, [address, FROM_USER_MODE])?;
        }
        let mut area = self.thread.xsave()?;
        self.memory.write(xsave, &area)?;
        // x87 to AVX-512 return to their initial state.
        area[XSTATE_BV] = 0;
        self.thread.xrstor(&mut area)?;

        in_saved_order(r).into_iter().take(16).for_each(|register| *register = 0);
        (r.rax, r.rbx) = (ERESUME.into(), tcs.address);
        (r.rsp, r.rbp) = (saved[OUTER_RSP], saved[OUTER_RSP + 1]);
        r.eflags &= !(STATUS_FLAGS | RESUME_FLAG);
        // Nor is the thread in a system call that Linux might restart.
        r.orig_rax = u64::MAX;
        self.leave(inside, inside.exit_handler);
        Ok(())
    }
}

fn exit_info(fault: Exception) -> u64 {
    const VALID: u64 = 1 << 31;
    let (hardware, software) = (3 << 8, 6 << 8);
    VALID | fault as u64 | if fault == Exception::Breakpoint { software } else { hardware }
}
