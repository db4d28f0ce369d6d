//! Answers a child's `gettimeofday` in the kernel's place, by seccomp's user notification.
//!
//! Gramine's loader makes that call itself, so no preloaded library sees it. It also ignores the
//! result, and a call that waits for us can be interrupted by SIGCONT, with which Gramine wakes
//! threads. So that signal's handler is given `SA_RESTART`. Gramine still ends the calls that it
//! wants interrupted: it tells them by their address.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{fs, slice};

use anyhow::{Context, Error, Result, ensure};
use libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_long, iovec, seccomp_data, seccomp_notif,
    seccomp_notif_resp, sock_filter,
};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// A listener that a child is yet to send.
pub struct Pending(Result<UnixStream>);

/// Has the child of `command` put itself behind the filter, if it can.
pub fn arrange(command: &mut Command) -> io::Result<Pending> {
    if let Err(cause) = require_access() {
        return Ok(Pending(Err(cause)));
    }
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: the closure makes system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || send(&theirs, install())) };
    Ok(Pending(Ok(ours)))
}

impl Pending {
    /// Answers with the time since 1970 that `now` gives, until the last caller has ended.
    pub fn serve(self, now: impl Fn() -> Duration, warn: fn(Error)) {
        let listener = match self.0.and_then(|socket| receive(&socket)) {
            Ok(Some(listener)) => listener,
            Ok(None) => return,
            Err(cause) => return warn(cause),
        };
        let mut warn_once = Some(warn);
        while let Some(call) = next_call(&listener) {
            let is_answered = answer(&call, &now).unwrap_or_else(|error| {
                let is_dead = error.raw_os_error() == Some(libc::ESRCH);
                if let Some(warn) = warn_once.take_if(|_| !is_dead) {
                    warn(Error::new(error).context("cannot write to the loader's memory"));
                }
                false
            });
            let flags = if is_answered { 0 } else { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as _ };
            let response = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
            // SAFETY: the request takes this structure. It fails if the caller no longer waits.
            unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
        }
    }
}

fn checked(result: c_long) -> io::Result<c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A filter cannot be taken back, so this comes first.
fn require_access() -> Result<()> {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    ensure!(!matches!(scope.trim(), "2" | "3"), "kernel.yama.ptrace_scope is above 1");
    let mut word = 0u64;
    copy(libc::SYS_process_vm_writev, std::process::id(), &raw mut word as u64, &mut [0])
        .context("this host refuses process_vm_writev")
}

fn install() -> io::Result<OwnedFd> {
    let op = |code: u32, k: u32, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| op(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let mut code = [
        load(offset_of!(seccomp_data, nr)),
        op(BPF_JMP | BPF_JEQ, libc::SYS_gettimeofday as u32, 3, 0),
        op(BPF_JMP | BPF_JEQ, libc::SYS_rt_sigaction as u32, 0, 3),
        load(offset_of!(seccomp_data, args)),
        op(BPF_JMP | BPF_JEQ, libc::SIGCONT as u32, 0, 1),
        op(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0),
        op(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the program outlives the call, which returns a new descriptor.
    unsafe {
        let listener = checked(libc::syscall(libc::SYS_seccomp, mode, flags, &program))?;
        Ok(OwnedFd::from_raw_fd(listener as _))
    }
}

/// Sends the listener, or the number of its error.
fn send(socket: &UnixStream, listener: io::Result<OwnedFd>) -> io::Result<()> {
    let errno = listener.as_ref().err().and_then(io::Error::raw_os_error).unwrap_or(0);
    let fd = listener.as_ref().map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if let Ok(fd) = &fd {
        control.push(SendAncillaryMessage::ScmRights(slice::from_ref(fd)));
    }
    sendmsg(socket, &[IoSlice::new(&errno.to_ne_bytes())], &mut control, SendFlags::empty())?;
    Ok(())
}

/// `None` if no child was started.
fn receive(socket: &UnixStream) -> Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, mut errno) = (RecvAncillaryBuffer::new(&mut space), [0; 4]);
    let flags = RecvFlags::CMSG_CLOEXEC;
    retry_on_intr(|| recvmsg(socket, &mut [IoSliceMut::new(&mut errno)], &mut control, flags))?;
    if let errno @ 1.. = i32::from_ne_bytes(errno) {
        return Err(io::Error::from_raw_os_error(errno)).context("seccomp refuses a listener");
    }
    let Some(RecvAncillaryMessage::ScmRights(mut fds)) = control.drain().next() else {
        return Ok(None);
    };
    Ok(fds.next().inspect(|listener| {
        const SYNC_WAKE_UP: u64 = 1;
        let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
        // SAFETY: it takes no pointer. From Linux 6.6, caller and thread then share a CPU.
        unsafe { libc::ioctl(listener.as_raw_fd(), request, SYNC_WAKE_UP) };
    }))
}

/// `None` once nobody is behind the filter.
fn next_call(listener: &OwnedFd) -> Option<seccomp_notif> {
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
                return Some(call);
            }
        }
    }
}

/// `false` if the kernel is to carry the call out.
fn answer(call: &seccomp_notif, now: impl Fn() -> Duration) -> io::Result<bool> {
    const SA_FLAGS: u64 = 8;
    match (call.data.nr.into(), call.data.args) {
        (libc::SYS_gettimeofday, [to, 0, ..]) if to != 0 => {
            let now = now();
            let mut time = [now.as_secs(), now.subsec_micros().into()];
            copy(libc::SYS_process_vm_writev, call.pid, to, &mut time).map(|()| true)
        }
        (libc::SYS_rt_sigaction, [_, action, ..]) if action != 0 => {
            let (at, mut flags) = (action.saturating_add(SA_FLAGS), [0]);
            copy(libc::SYS_process_vm_readv, call.pid, at, &mut flags)?;
            flags[0] |= libc::SA_RESTART as u64;
            copy(libc::SYS_process_vm_writev, call.pid, at, &mut flags).map(|()| false)
        }
        _ => Ok(false),
    }
}

/// Reads or writes the words at `address` in the memory of `thread`, as the system call `how` does.
fn copy(how: c_long, thread: u32, address: u64, words: &mut [u64]) -> io::Result<()> {
    let ours = iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(words) };
    let theirs = iovec { iov_base: address as _, ..ours };
    // SAFETY: the kernel touches `words`, and memory of the thread's that was offered for this.
    checked(unsafe { libc::syscall(how, thread, &ours, 1usize, &theirs, 1usize, 0usize) }).map(drop)
}
