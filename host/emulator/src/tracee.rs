//! A traced thread and its memory. Any call fails if the thread has just been killed.

use std::ffi::{c_int, c_long, c_uint};
use std::fs::File;
use std::io;
use std::mem::zeroed;
use std::os::unix::fs::FileExt;

use libc::pid_t;

pub type Registers = libc::user_regs_struct;

/// More than XSAVE stores on any CPU.
const MAX_XSAVE_LEN: usize = 16 << 10;
const NT_X86_XSTATE: usize = 0x202;

pub fn check(result: c_long) -> io::Result<c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The next thread that stops or ends, with its wait status. `None` once all have ended.
pub fn wait() -> Option<(Thread, c_int)> {
    let mut status = 0;
    // SAFETY: the pointer is to a local. Our signal handlers restart the call.
    let id = unsafe { libc::waitpid(-1, &mut status, libc::__WALL) };
    (id > 0).then_some((Thread(id), status))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thread(pub pid_t);

impl Thread {
    /// # Safety
    /// `data` is a number, or points to what `request` reads or fills.
    unsafe fn ptrace<T>(self, request: c_uint, address: usize, data: *mut T) -> io::Result<()> {
        // SAFETY: the caller's promise.
        check(unsafe { libc::ptrace(request, self.0, address, data) }).map(drop)
    }

    fn command(self, request: c_uint, number: c_int) -> io::Result<()> {
        // SAFETY: every caller's request takes a number.
        unsafe { self.ptrace(request, 0, number as usize as *mut u8) }
    }

    /// Traces the thread and all that descend from it. They die with us.
    pub fn seize(self) -> io::Result<()> {
        let options = libc::PTRACE_O_TRACESECCOMP
            | libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_TRACEEXEC
            | libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_EXITKILL;
        self.command(libc::PTRACE_SEIZE, options)
    }

    /// Lets it run, with `signal` unless that is 0.
    pub fn resume(self, signal: c_int) -> io::Result<()> {
        self.command(libc::PTRACE_CONT, signal)
    }

    /// Leaves it stopped, as a stopping signal has asked.
    pub fn leave_stopped(self) -> io::Result<()> {
        self.command(libc::PTRACE_LISTEN, 0)
    }

    pub fn raise(self, signal: c_int) -> io::Result<()> {
        // SAFETY: it takes no pointer.
        check(unsafe { libc::syscall(libc::SYS_tkill, self.0, signal) }).map(drop)
    }

    pub fn process(self) -> io::Result<pid_t> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0))?;
        let id = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
        id.ok_or(io::ErrorKind::InvalidData.into())
    }

    pub fn registers(self) -> io::Result<Registers> {
        // SAFETY: they are integers, and what the request fills.
        unsafe {
            let mut registers = zeroed();
            self.ptrace(libc::PTRACE_GETREGS, 0, &raw mut registers).map(|()| registers)
        }
    }

    pub fn set_registers(self, mut registers: Registers) -> io::Result<()> {
        // SAFETY: they are what the request reads.
        unsafe { self.ptrace(libc::PTRACE_SETREGS, 0, &raw mut registers) }
    }

    /// The `si_code` and `si_addr` of the signal for which it has stopped.
    pub fn signal_cause(self) -> io::Result<(c_int, u64)> {
        // SAFETY: it is integers, and what the request fills.
        unsafe {
            let mut info: libc::siginfo_t = zeroed();
            self.ptrace(libc::PTRACE_GETSIGINFO, 0, &raw mut info)?;
            Ok((info.si_code, info.si_addr() as u64))
        }
    }

    fn transfer_xsave(self, request: c_uint, area: &mut [u8]) -> io::Result<usize> {
        let mut vector = libc::iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
        // SAFETY: the vector describes `area`.
        unsafe { self.ptrace(request, NT_X86_XSTATE, &raw mut vector) }.map(|()| vector.iov_len)
    }

    /// The vector registers, as XSAVE stores them.
    pub fn xsave(self) -> io::Result<Vec<u8>> {
        let mut area = vec![0; MAX_XSAVE_LEN];
        let len = self.transfer_xsave(libc::PTRACE_GETREGSET, &mut area)?;
        area.truncate(len);
        Ok(area)
    }

    pub fn xrstor(self, area: &mut [u8]) -> io::Result<()> {
        self.transfer_xsave(libc::PTRACE_SETREGSET, area).map(drop)
    }

    /// At a seccomp stop, runs another system call in place of the thread's, and gives its result.
    /// A thread that dies meanwhile is left for [`wait`].
    pub fn call_instead(self, number: c_long, arguments: [u64; 6]) -> io::Result<i64> {
        let [rdi, rsi, rdx, r10, r8, r9] = arguments;
        let orig_rax = number as u64;
        self.set_registers(Registers {
            orig_rax,
            rdi,
            rsi,
            rdx,
            r10,
            r8,
            r9,
            ..self.registers()?
        })?;
        self.command(libc::PTRACE_SYSCALL, 0)?;
        let options = libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT | libc::__WALL;
        // SAFETY: the pointer is to integers.
        check(unsafe { libc::waitid(libc::P_PID, self.0 as _, &mut zeroed(), options) }.into())?;
        Ok(self.registers()?.rax as i64)
    }
}

/// A process's memory. Like the CPU's own accesses, these ignore the pages' protection.
pub struct Memory(File);

impl Memory {
    pub fn of(thread: Thread) -> io::Result<Self> {
        File::options().read(true).write(true).open(format!("/proc/{}/mem", thread.0)).map(Self)
    }

    pub fn read<const N: usize>(&self, address: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_into(address, &mut bytes).map(|()| bytes)
    }

    pub fn read_into(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(bytes, address)
    }

    pub fn read_words<const N: usize>(&self, address: u64) -> io::Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read_into(address, words.as_flattened_mut())?;
        Ok(words.map(u64::from_le_bytes))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }

    pub fn write_words<const N: usize>(&self, address: u64, words: [u64; N]) -> io::Result<()> {
        self.write(address, words.map(u64::to_le_bytes).as_flattened())
    }
}

/// The little-endian number in a field of at most eight bytes.
pub fn number(field: &[u8]) -> u64 {
    field.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
}
