//! Follows the traced threads, and turns their stops into the work of the CPU and the driver.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::{Context, Result};
use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, pid_t};
use tunic_attest::SimulatedCpu;

use crate::cpu::{Core, EENTER, EEXIT, ENCLU, Exception, Inside};
use crate::driver;
use crate::enclave::{Enclave, FLAG_INIT};
use crate::exits::Exits;
use crate::gramine::{self, Cpuid, Ocall, Tsc};
use crate::tracee::{self, Memory, Registers, Thread};

const DEVICE: &CStr = c"/dev/sgx_enclave";
const SYSCALL_LEN: u64 = 2;

pub struct Machine {
    pub cpu: SimulatedCpu,
    pub cpuid: Cpuid,
    pub exits: Exits,
}

/// A process that has opened the device. Others are left alone.
struct Loader {
    memory: Memory,
    descriptor: u64,
    /// Whether the device's mount lets it be mapped as code.
    is_executable: bool,
    enclave: Option<Enclave>,
}

#[derive(Default)]
struct ThreadState {
    process: pid_t,
    inside: Option<Inside>,
    /// Where an ECALL returns to. Any other EEXIT from the first frame is an OCALL.
    ecall_return: u64,
    ocall: Option<Ocall>,
}

pub struct Supervisor {
    machine: Machine,
    loaders: HashMap<pid_t, Loader>,
    threads: HashMap<Thread, ThreadState>,
}

impl Supervisor {
    pub fn new(machine: Machine) -> Self {
        Self { machine, loaders: HashMap::new(), threads: HashMap::new() }
    }

    /// Serves `child` and its descendants until all have ended, and tells how it did.
    pub fn run(mut self, child: pid_t) -> ExitStatus {
        let mut end = 0;
        while let Some((thread, status)) = tracee::wait() {
            let (event, signal) = (status >> 16, libc::WSTOPSIG(status));
            if !libc::WIFSTOPPED(status) || event == libc::PTRACE_EVENT_EXEC {
                // Linux reports the end of a process's first thread last.
                self.threads.remove(&thread);
                self.loaders.remove(&thread.0);
            }
            // A step fails if the thread has been killed, or if it passed a bad pointer. Then the
            // signal or the call takes its course.
            let _ = match event {
                _ if !libc::WIFSTOPPED(status) => {
                    end = if thread.0 == child { status } else { end };
                    continue;
                }
                0 => thread.resume(self.on_signal(thread, signal).unwrap_or(signal)),
                libc::PTRACE_EVENT_SECCOMP => {
                    self.on_syscall(thread).ok();
                    thread.resume(0)
                }
                libc::PTRACE_EVENT_STOP if signal != SIGTRAP => thread.leave_stopped(),
                _ => thread.resume(0),
            };
        }
        ExitStatus::from_raw(end)
    }

    fn state(&mut self, thread: Thread) -> io::Result<(&Machine, &mut ThreadState, Slot<'_>)> {
        use std::collections::hash_map::Entry;
        let state = match self.threads.entry(thread) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(ThreadState { process: thread.process()?, ..ThreadState::default() })
            }
        };
        let loader = self.loaders.get_mut(&state.process);
        Ok((&self.machine, state, loader))
    }

    fn on_syscall(&mut self, thread: Thread) -> Result<()> {
        let mut r = thread.registers()?;
        let (machine, state, loader) = self.state(thread)?;
        let result = match (r.orig_rax as i64, loader) {
            (_, Some(loader)) if state.inside.is_some() => {
                // In an enclave, SYSCALL is an invalid opcode.
                (r.rip, r.rax) = (r.rip - SYSCALL_LEN, r.orig_rax);
                machine.exits.count("aex_syscall");
                let mut core = loader.core(machine, thread, &mut state.inside, &mut r)?;
                core.exit_asynchronously(Some(Exception::InvalidOpcode), 0)?;
                thread.set_registers(r)?;
                return Ok(thread.raise(SIGILL)?);
            }
            (libc::SYS_open, None) => {
                let process = state.process;
                let Some((result, loader)) = open_device(thread, &r)? else { return Ok(()) };
                self.loaders.extend(loader.map(|loader| (process, loader)));
                result
            }
            (libc::SYS_ioctl, Some(loader)) if r.rdi == loader.descriptor => {
                as_result(loader.ioctl(machine, thread, &r))
            }
            (libc::SYS_mmap, Some(loader)) if r.r8 == loader.descriptor => {
                as_result(loader.map(thread, &r))
            }
            (libc::SYS_rt_sigaction, Some(loader)) if r.rsi != 0 => {
                // Gramine's handlers run ENCLU, which faults here, and Linux kills a thread for a
                // fault whose signal is blocked.
                let [flags] = loader.memory.read_words(r.rsi + 8)?;
                return Ok(loader
                    .memory
                    .write_words(r.rsi + 8, [flags | libc::SA_NODEFER as u64])?);
            }
            _ => return Ok(()),
        };
        Ok(thread.set_registers(Registers { rax: result as u64, orig_rax: u64::MAX, ..r })?)
    }

    /// Returns the signal that the thread gets, or 0.
    fn on_signal(&mut self, thread: Thread, mut signal: c_int) -> Result<c_int> {
        let (machine, state, Some(loader)) = self.state(thread)? else { return Ok(signal) };
        let (mut r, (code, address)) = (thread.registers()?, thread.signal_cause()?);
        let mut fault = fault_of(signal, code);
        // A real SGX CPU, outside an enclave of its own, answers ENCLU with the second.
        let instruction = match fault {
            Some(Exception::InvalidOpcode | Exception::GeneralProtection) => {
                loader.memory.read(r.rip)?
            }
            _ => [0; 3],
        };
        let mut core = loader.core(machine, thread, &mut state.inside, &mut r)?;
        let mut cause = if fault.is_some() { "aex_fault" } else { "aex_signal" };
        match instruction {
            ENCLU => {
                let (before, was_in_first_frame) = (*core.registers, core.is_in_first_frame());
                fault = core.enclu()?;
                signal = if fault.is_some() { SIGSEGV } else { 0 };
                match before.rax as u32 {
                    EENTER if core.is_in_first_frame() => match state.ocall.take() {
                        Some(ocall) => machine.cpuid.correct(ocall, core.memory)?,
                        None => state.ecall_return = core.registers.rcx,
                    },
                    EEXIT if was_in_first_frame && before.rbx != state.ecall_return => {
                        machine.exits.count(state.ocall.insert(Ocall::of(&before)).name);
                    }
                    EEXIT => machine.exits.count("return"),
                    _ => {}
                }
            }
            [0x0f, 0x31, _] | [0x0f, 0x01, 0xf9] if core.inside.is_some() => {
                (fault, signal, cause) = (Some(Exception::InvalidOpcode), SIGILL, "aex_rdtsc");
            }
            [0x0f, 0x31, _] | [0x0f, 0x01, 0xf9] => {
                read_tsc(core.registers, instruction[1] == 0x01);
                signal = 0;
            }
            _ => {}
        }
        if signal != 0 && core.inside.is_some() {
            machine.exits.count(cause);
            core.exit_asynchronously(
                fault,
                if fault == Some(Exception::Page) { address } else { 0 },
            )?;
        }
        thread.set_registers(r)?;
        Ok(signal)
    }
}

type Slot<'a> = Option<&'a mut Loader>;

impl Loader {
    fn core<'a>(
        &'a mut self,
        machine: &'a Machine,
        thread: Thread,
        inside: &'a mut Option<Inside>,
        registers: &'a mut Registers,
    ) -> Result<Core<'a>> {
        let enclave = self.enclave.as_mut().context("there is no enclave yet")?;
        Ok(Core { cpu: &machine.cpu, thread, memory: &self.memory, enclave, inside, registers })
    }

    fn ioctl(&mut self, machine: &Machine, thread: Thread, r: &Registers) -> io::Result<i64> {
        let is_new = self.enclave.is_none();
        driver::ioctl(&mut self.enclave, &self.memory, &machine.cpu, r.rsi as u32, r.rdx)?;
        if let Some(enclave) = self.enclave.as_ref().filter(|_| is_new) {
            // Gramine zeroes hundreds of megabytes as it starts, which is slow in small pages.
            let advice = [enclave.base, enclave.size, libc::MADV_HUGEPAGE as u64, 0, 0, 0];
            return thread.call_instead(libc::SYS_madvise, advice).map(|_| 0);
        }
        let is_launched = self.enclave.iter().any(|it| it.identity.flags & FLAG_INIT != 0);
        if !is_launched || machine.cpuid.tsc != Tsc::Faults {
            return Ok(0);
        }
        let [option, mode] = [libc::PR_SET_TSC, libc::PR_TSC_SIGSEGV].map(|it| it as u64);
        thread.call_instead(libc::SYS_prctl, [option, mode, 0, 0, 0, 0])
    }

    /// An enclave's memory is private and anonymous. The loader maps the device once before
    /// ECREATE, and again after each EADD, which only changes the protection.
    fn map(&self, thread: Thread, r: &Registers) -> io::Result<i64> {
        let (address, len, wanted) = (r.rdi, r.rsi, r.rdx as u8);
        if c_int::from(wanted) & libc::PROT_EXEC != 0 && !self.is_executable {
            return Err(io::Error::from_raw_os_error(libc::EPERM));
        }
        let Some(enclave) = &self.enclave else {
            let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            let flags = (r.r10 as c_int & !libc::MAP_TYPE | private) as u64;
            return thread.call_instead(libc::SYS_mmap, [address, len, 0, flags, u64::MAX, 0]);
        };
        let granted = driver::protection(enclave, address, len, wanted)?.into();
        let result = thread.call_instead(libc::SYS_mprotect, [address, len, granted, 0, 0, 0])?;
        Ok(if result < 0 { result } else { address as i64 })
    }
}

/// The result of an `open`, if it is for the device. Where the machine has a file of that name,
/// it is opened, so that its mode, its mount and any device policy count.
fn open_device(thread: Thread, r: &Registers) -> io::Result<Option<(i64, Option<Loader>)>> {
    const BELOW_RED_ZONE: u64 = 256;
    let memory = Memory::of(thread)?;
    if memory.read::<{ DEVICE.count_bytes() + 1 }>(r.rdi)? != DEVICE.to_bytes_with_nul() {
        return Ok(None);
    }
    let mount_flags = mount_flags(thread, DEVICE);
    let mut path = r.rdi;
    if mount_flags.is_none() {
        path = r.rsp - BELOW_RED_ZONE;
        memory.write(path, b"/dev/null\0")?;
    }
    let result = thread.call_instead(libc::SYS_open, [path, r.rsi, 0, 0, 0, 0])?;
    let is_executable = mount_flags.is_none_or(|flags| flags & libc::ST_NOEXEC == 0);
    let loader = |descriptor| Loader { memory, descriptor, is_executable, enclave: None };
    Ok(Some((result, u64::try_from(result).ok().map(loader))))
}

/// Those of the mount on which `thread` finds `path`, if it does.
fn mount_flags(thread: Thread, path: &CStr) -> Option<u64> {
    let path = CString::new(format!("/proc/{}/root{}", thread.0, path.to_str().ok()?)).ok()?;
    // SAFETY: the path is terminated, and the result is integers.
    unsafe {
        let mut mount: libc::statvfs = std::mem::zeroed();
        (libc::statvfs(path.as_ptr(), &mut mount) == 0).then_some(mount.f_flag)
    }
}

/// As a system call returns it.
fn as_result(result: io::Result<i64>) -> i64 {
    result.unwrap_or_else(|error| (-error.raw_os_error().unwrap_or(libc::EFAULT)).into())
}

fn fault_of(signal: c_int, code: c_int) -> Option<Exception> {
    const FPE_INTDIV: c_int = 1;
    match signal {
        // Another process has sent it.
        _ if code <= 0 => None,
        SIGILL => Some(Exception::InvalidOpcode),
        SIGTRAP => Some(Exception::Breakpoint),
        SIGFPE if code == FPE_INTDIV => Some(Exception::Divide),
        SIGFPE => Some(Exception::Simd),
        SIGSEGV | SIGBUS if code == libc::SI_KERNEL => Some(Exception::GeneralProtection),
        SIGSEGV | SIGBUS => Some(Exception::Page),
        _ => None,
    }
}

/// Outside the enclave the counter stays readable, although Linux makes it fault there too.
fn read_tsc(r: &mut Registers, is_rdtscp: bool) {
    let now = gramine::rdtsc();
    (r.rax, r.rdx, r.rip) = (now & 0xffff_ffff, now >> 32, r.rip + 2 + u64::from(is_rdtscp));
    if is_rdtscp {
        r.rcx = 0;
    }
}
