//! seccomp's user notification: a child's system calls wait for a thread of ours.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{ffi, fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_int, c_long, iovec,
    seccomp_data, seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp, sock_filter,
};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// The system call `number`, if the bits `mask` of one `argument` are `value`.
pub struct Pattern {
    pub number: c_long,
    pub argument: usize,
    pub mask: c_int,
    pub value: c_int,
}

/// A system call that waits for its answer.
pub struct Call(seccomp_notif);

pub enum Answer {
    /// The kernel is to carry the call out.
    Continue,
    /// It returns 0.
    Done,
    /// It returns a descriptor for this file.
    Opened(File),
    Failed(io::Error),
}

/// Puts the child of `command` behind a filter, and has `answer` called until the last process
/// behind it has ended. After an error, `command` is as it was.
pub fn arrange(
    command: &mut Command,
    patterns: &[Pattern],
    mut answer: impl FnMut(&Call) -> Answer + Send + 'static,
) -> Result<()> {
    let filter = compile(patterns);
    require_support(&filter)?;
    let (ours, theirs) = UnixStream::pair().context("cannot make a socket pair")?;
    thread::spawn(move || {
        let Some(listener) = receive(&ours) else { return };
        while let Some(call) = next_call(&listener) {
            respond(&listener, &call, answer(&call));
        }
    });
    // SAFETY: the closure makes system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || send(&theirs, &install(&filter)?)) };
    Ok(())
}

impl Call {
    pub fn number(&self) -> c_long {
        self.0.data.nr.into()
    }

    pub fn arguments(&self) -> [u64; 6] {
        self.0.data.args
    }

    /// Reads the caller's memory.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        copy(libc::SYS_process_vm_readv, self.0.pid, address, bytes)
    }

    /// Writes to memory that the caller has offered for this.
    pub fn write(&self, address: u64, mut bytes: impl AsMut<[u8]>) -> io::Result<()> {
        copy(libc::SYS_process_vm_writev, self.0.pid, address, bytes.as_mut())
    }

    /// The path at `address` in the caller's memory.
    pub fn path(&self, address: u64) -> io::Result<PathBuf> {
        // Linux stops at the first page that is not there.
        let mut bytes = vec![u8::MAX; libc::PATH_MAX as usize];
        self.read(address, &mut bytes)?;
        let end = bytes.iter().position(|&byte| byte == 0);
        bytes.truncate(end.ok_or(io::Error::from_raw_os_error(libc::ENAMETOOLONG))?);
        Ok(ffi::OsString::from_vec(bytes).into())
    }
}

fn checked(result: c_long) -> io::Result<c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A filter cannot be taken back, so it is tried on a thread that then ends.
fn require_support(filter: &[sock_filter]) -> Result<()> {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    ensure!(!matches!(scope.trim(), "2" | "3"), "kernel.yama.ptrace_scope is above 1");
    let mut byte = 0u8;
    copy(libc::SYS_process_vm_writev, std::process::id(), &raw mut byte as u64, &mut [0])
        .context("this host refuses process_vm_writev")?;
    let tried = thread::scope(|scope| scope.spawn(|| install(filter).map(drop)).join());
    tried.map_err(|_| anyhow!("a check crashed"))?.context("seccomp refuses a listener")
}

fn compile(patterns: &[Pattern]) -> Vec<sock_filter> {
    let op = |code: u32, k: u32| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let load = |offset: usize| op(BPF_LD | BPF_W | BPF_ABS, offset as u32);
    let skip_unless = |k: u32, jf| sock_filter { jf, ..op(BPF_JMP | BPF_JEQ, k) };
    let notify = |pattern: &Pattern| {
        [
            load(offset_of!(seccomp_data, nr)),
            skip_unless(pattern.number as u32, 4),
            load(offset_of!(seccomp_data, args) + 8 * pattern.argument),
            op(BPF_ALU | BPF_AND, pattern.mask as u32),
            skip_unless(pattern.value as u32, 1),
            op(BPF_RET, libc::SECCOMP_RET_USER_NOTIF),
        ]
    };
    patterns.iter().flat_map(notify).chain([op(BPF_RET, libc::SECCOMP_RET_ALLOW)]).collect()
}

/// Puts the calling thread behind `filter`, and returns the listener.
fn install(filter: &[sock_filter]) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the program outlives the call, which only reads it, and returns a new descriptor.
    unsafe {
        let listener = checked(libc::syscall(libc::SYS_seccomp, mode, flags, &program))?;
        Ok(OwnedFd::from_raw_fd(listener as _))
    }
}

fn send(socket: &UnixStream, listener: &OwnedFd) -> io::Result<()> {
    let descriptors = [listener.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

/// `None` if no child was started.
fn receive(socket: &UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, flags) = (RecvAncillaryBuffer::new(&mut space), RecvFlags::CMSG_CLOEXEC);
    retry_on_intr(|| recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags))
        .ok()?;
    let RecvAncillaryMessage::ScmRights(mut fds) = control.drain().next()? else { return None };
    fds.next().inspect(|listener| {
        const SYNC_WAKE_UP: u64 = 1;
        let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
        // SAFETY: it takes no pointer. From Linux 6.6, caller and thread then share a CPU.
        unsafe { libc::ioctl(listener.as_raw_fd(), request, SYNC_WAKE_UP) };
    })
}

/// `None` once nobody is behind the filter.
fn next_call(listener: &OwnedFd) -> Option<Call> {
    let fd = listener.as_raw_fd();
    loop {
        let mut entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        // SAFETY: each pointer is to a local of the type that the call takes, and that is integers.
        unsafe {
            let mut call: seccomp_notif = std::mem::zeroed();
            libc::poll(&mut entry, 1, -1);
            if entry.revents & libc::POLLHUP != 0 {
                return None;
            }
            let has_call = entry.revents & libc::POLLIN != 0;
            if has_call && libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) == 0 {
                return Some(Call(call));
            }
        }
    }
}

fn respond(listener: &OwnedFd, call: &Call, answer: Answer) {
    let (result, flags) = match answer {
        Answer::Continue => (Ok(0), libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as _),
        Answer::Done => (Ok(0), 0),
        Answer::Opened(file) => (give(listener, call, &file), 0),
        Answer::Failed(error) => (Err(error), 0),
    };
    let (val, error) = match result {
        Ok(value) => (value, 0),
        Err(error) => (0, -error.raw_os_error().unwrap_or(libc::EIO)),
    };
    let response = seccomp_notif_resp { id: call.0.id, val, error, flags };
    // SAFETY: the request takes this structure. It fails if the caller no longer waits.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
}

/// Makes a descriptor for `file` in the caller's process, and returns its number.
fn give(listener: &OwnedFd, call: &Call, file: &File) -> io::Result<c_long> {
    let (id, srcfd, newfd_flags) = (call.0.id, file.as_raw_fd() as _, libc::O_CLOEXEC as _);
    let request = seccomp_notif_addfd { id, flags: 0, srcfd, newfd: 0, newfd_flags };
    let listener = listener.as_raw_fd();
    // SAFETY: the request takes this structure.
    checked(unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request) }.into())
}

/// Reads or writes the bytes at `address` in the memory of `thread`, as the system call `how` does.
fn copy(how: c_long, thread: u32, address: u64, bytes: &mut [u8]) -> io::Result<()> {
    let ours = iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let theirs = iovec { iov_base: address as _, ..ours };
    // SAFETY: the kernel touches `bytes`, and memory of the thread's that was offered for this.
    checked(unsafe { libc::syscall(how, thread, &ours, 1usize, &theirs, 1usize, 0usize) }).map(drop)
}
