//! Starts the command, traced and behind the filter that stops it for the supervisor.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::mem::offset_of;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long,
    pid_t, seccomp_data, sock_filter,
};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::enclave::ADDRESS_LIMIT;
use crate::tracee::{Thread, check};

/// Fails, and names what is lacking, unless Gramine's SGX loader can run on this machine.
pub fn require_machine() -> Result<()> {
    const HWCAP2_FSGSBASE: u64 = 2;
    const LOWEST_ENCLAVE_ADDRESS: u64 = 0x10000;
    // SAFETY: it has no preconditions.
    let has_fsgsbase = unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0;
    let lowest: u64 = fs::read_to_string("/proc/sys/vm/mmap_min_addr")?.trim().parse()?;
    for (what, is_there) in [
        ("FSGSBASE, in the CPU and the kernel", has_fsgsbase),
        ("AES-NI", is_x86_feature_detected!("aes")),
        ("XSAVE", is_x86_feature_detected!("xsave")),
        ("RDRAND", is_x86_feature_detected!("rdrand")),
        ("a vm.mmap_min_addr of at most 65536", lowest <= LOWEST_ENCLAVE_ADDRESS),
    ] {
        ensure!(is_there, "this machine lacks {what}");
    }
    Ok(())
}

/// Starts `command`. The process must have one thread, which becomes the tracer.
pub fn start(command: &[OsString]) -> Result<pid_t> {
    let (program, arguments) = command.split_first().context("there is no command")?;
    let (mut gate, mut opener) = io::pipe()?;
    // SAFETY: with one thread, the child may do whatever the parent may.
    let child = check(unsafe { libc::fork() }.into())? as pid_t;
    if child == 0 {
        drop(opener);
        if gate.read_exact(&mut [0]).is_ok() {
            match install_filter() {
                Ok(()) => {
                    let error = keep_ignoring_sigpipe(Command::new(program).args(arguments)).exec();
                    eprintln!("tunic-emulator: cannot run {}: {error}", program.display());
                }
                Err(error) => eprintln!("tunic-emulator: this machine lacks seccomp: {error}"),
            }
        }
        std::process::exit(crate::FAILED.into());
    }
    Thread(child).seize().context("this machine lacks ptrace of a child process")?;
    opener.write_all(&[0])?;
    Ok(child)
}

/// `tunic` starts a loader with SIGPIPE ignored, which `Command` would undo.
fn keep_ignoring_sigpipe(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call, which installs no handler.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            Ok(())
        })
    }
}

/// Passes the signals that ask for an end or a reload on to the command.
pub fn forward_signals(child: pid_t) -> Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    thread::spawn(move || {
        for signal in signals.forever() {
            // SAFETY: it takes no pointer.
            unsafe { libc::kill(child, signal) };
        }
    });
    Ok(())
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: usize) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

fn stop() -> sock_filter {
    statement(BPF_RET | BPF_K, libc::SECCOMP_RET_TRACE)
}

/// Stops the system call `number` if the bits `mask` of an argument are `value`.
fn stop_if(number: c_long, argument: usize, mask: i32, value: i32) -> [sock_filter; 6] {
    let skip_unless = |k, jf| sock_filter { jf, ..statement(BPF_JMP | BPF_JEQ | BPF_K, k) };
    [
        load(offset_of!(seccomp_data, nr)),
        skip_unless(number as u32, 4),
        load(offset_of!(seccomp_data, args) + 8 * argument),
        statement(BPF_ALU | BPF_AND | BPF_K, mask as u32),
        skip_unless(value as u32, 1),
        stop(),
    ]
}

/// Stops every system call from where enclaves lie, and those that may be meant for the driver.
fn install_filter() -> io::Result<()> {
    let is_high = statement(BPF_JMP | BPF_JGE | BPF_K, (ADDRESS_LIMIT >> 32) as u32);
    let mut code = [
        &[load(offset_of!(seccomp_data, instruction_pointer) + 4)][..],
        &[sock_filter { jt: 1, ..is_high }, stop()],
        &stop_if(libc::SYS_open, 1, !0, libc::O_RDWR | libc::O_CLOEXEC),
        &stop_if(libc::SYS_ioctl, 1, 0xff00, 0xa400),
        &stop_if(libc::SYS_mmap, 3, libc::MAP_SHARED | libc::MAP_ANONYMOUS, libc::MAP_SHARED),
        &stop_if(libc::SYS_rt_sigaction, 0, !0, libc::SIGILL),
        &stop_if(libc::SYS_rt_sigaction, 0, !0, libc::SIGSEGV),
        &[statement(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW)],
    ]
    .concat();
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    // SAFETY: the one pointer is to a program that outlives the call.
    unsafe {
        // Root can do without, and may be about to boot a whole system.
        if libc::geteuid() != 0 {
            check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64).into())?;
        }
        let mode = u64::from(libc::SECCOMP_MODE_FILTER);
        check(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program).into()).map(drop)
    }
}
