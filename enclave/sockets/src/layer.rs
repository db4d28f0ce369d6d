//! The one table of sockets, and its tie to the helper.
//!
//! A hostile host can:
//! - Offer no shared memory. The program then has Gramine's own sockets, which trust it no more,
//!   and cannot join a tunnel.
//! - Break the protocol, or end the helper. The program stops, with the cause.

use std::ffi::{CStr, c_int};
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use libc::EAGAIN;
use tunic_sockets_core::channel::{EnclaveEnd, Urgency};
use tunic_sockets_core::message::{Answer, NO_SOCKET};
use tunic_sockets_core::{Backend, Command, Errno, Fault, Id, Sockets, Split};

use crate::bell::Bell;
use crate::sleep::{sleep, wait_for};
use crate::tunnel::Tunnel;
use crate::{checked, clock, descriptors, memory, real};

/// The variable that names the shared memory. The manifest fixes its value.
const MEMORY_VARIABLE: &CStr = c"TUNIC_SOCKETS";

static LAYER: OnceLock<Mutex<Layer>> = OnceLock::new();

pub type Guard = MutexGuard<'static, Layer>;

pub struct Layer {
    pub sockets: Sockets<Split<EnclaveEnd<'static>, Tunnel>>,
    pub bell: Bell,
    /// Each socket's number is held by a copy of this descriptor. It is a folder, so a call that
    /// the layer does not cover fails.
    placeholder: c_int,
    pub has_sleeper: bool,
    /// How many waits in a row have passed over the descriptors that are not ours.
    pub skipped_waits: u32,
}

pub fn stop(cause: impl Display) -> ! {
    writeln!(io::stderr(), "Tunic: the socket layer stops the program: {cause}").ok();
    // SAFETY: this only ends the process.
    unsafe { libc::_exit(1) }
}

pub fn helper_is_gone() -> ! {
    stop("its helper has ended. Start the node again.")
}

pub fn sound<T>(result: Result<T, Fault>) -> T {
    result.unwrap_or_else(|fault| {
        stop(format_args!(
            "{fault}. The helper or its shared memory is corrupt. Start the node again, and \
             suspect the host if this recurs."
        ))
    })
}

/// Runs before `main`.
pub extern "C" fn start() {
    if LAYER.get().is_some() {
        return;
    }
    match attach() {
        Ok(Some(layer)) => drop(LAYER.set(Mutex::new(layer))),
        Ok(None) => {}
        Err(errno) => stop(format_args!(
            "cannot reach its helper: {}. It needs /proc, and TCP on 127.0.0.1.",
            io::Error::from_raw_os_error(errno)
        )),
    }
}

fn attach() -> Result<Option<Layer>, Errno> {
    // SAFETY: any content is a valid `Memory`.
    let Some(memory) = unsafe { memory::map(MEMORY_VARIABLE) }? else { return Ok(None) };
    // SAFETY: the string is terminated.
    let placeholder =
        checked(unsafe { libc::open(c"/".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC) })?;
    let channel = EnclaveEnd::enclave(memory);
    let port = channel.peer_port().unwrap_or_else(|| {
        stop("its helper is of another release. Run the node with the tunic of its own release.")
    });
    let bell = Bell::connect(&channel, port)?;
    clock::PULSE.set(channel.pulse()).ok();
    let sockets = Sockets::new(Split::new(channel));
    Ok(Some(Layer { sockets, bell, placeholder, has_sleeper: false, skipped_waits: 0 }))
}

/// Runs after `main`, and hands over what the ring had no room for.
pub extern "C" fn finish() {
    // `exit` may come from a signal handler that has interrupted the lock's holder.
    let Some(Ok(mut layer)) = LAYER.get().map(Mutex::try_lock) else { return };
    layer.sockets.backend.submit(NO_SOCKET, &Command::Goodbye, &[]);
    layer.hand_over();
}

/// `None` in a program that has no helper.
pub fn lock() -> Option<Guard> {
    Some(LAYER.get()?.lock().unwrap_or_else(PoisonError::into_inner))
}

/// Makes a call on the layer, and wakes the helper if that leaves it work.
pub fn with<T>(call: impl FnOnce(&mut Layer) -> Result<T, Errno>) -> Result<T, Errno> {
    let mut layer = lock().ok_or(libc::EBADF)?;
    layer.pump();
    let result = call(&mut layer);
    layer.end_call(Urgency::High);
    result
}

/// As [`with`], but while the call gives `EAGAIN` on a blocking socket, waits and repeats it.
pub fn blocking<T>(
    id: Id,
    flags: c_int,
    mut call: impl FnMut(&mut Layer) -> Result<T, Errno>,
) -> Result<T, Errno> {
    let mut layer = lock().ok_or(libc::EBADF)?;
    loop {
        // tor reads each TLS record in two calls. Most find what they need without new events.
        let mut result = call(&mut layer);
        if matches!(result, Err(EAGAIN)) {
            layer.pump();
            result = call(&mut layer);
        }
        layer.end_call(Urgency::High);
        if !matches!(result, Err(EAGAIN))
            || flags & libc::MSG_DONTWAIT != 0
            || *layer.sockets.nonblocking(id)?
        {
            return result;
        }
        let bells = layer.bells();
        layer = sleep(layer, -1, |timeout| wait_for(bells, timeout))?;
    }
}

impl Layer {
    /// `None` until the program has joined one.
    #[inline]
    pub fn tunnel(&mut self) -> Option<&mut Tunnel> {
        self.sockets.backend.stack()
    }

    pub fn pump(&mut self) {
        self.tunnel().map(Tunnel::catch_up);
        sound(self.sockets.pump());
    }

    /// Sets going what a call has left to do, and wakes the helper for `least` urgency or more.
    pub fn end_call(&mut self, least: Urgency) {
        let has_sleeper = self.has_sleeper;
        if let Some(tunnel) = self.tunnel() {
            tunnel.end_call(has_sleeper);
        }
        self.wake_helper(least);
    }

    pub fn wake_helper(&mut self, least: Urgency) {
        if self.sockets.backend.helper.must_wake_peer(least) && !self.bell.ring() {
            helper_is_gone();
        }
    }

    pub fn ask(&mut self, id: Id, question: Command) -> Result<Answer, Errno> {
        self.sockets.ask(id, question)?;
        self.answer()
    }

    /// Gives a descriptor to the socket that `make` yields. `flags` are those of `accept4`.
    pub fn install(
        &mut self,
        flags: c_int,
        make: impl FnOnce(&mut Self) -> Result<Id, Errno>,
    ) -> Result<c_int, Errno> {
        let on_exec = flags & libc::SOCK_CLOEXEC != 0;
        let command = if on_exec { libc::F_DUPFD_CLOEXEC } else { libc::F_DUPFD };
        // SAFETY: neither call takes a pointer.
        let fd = checked(unsafe { real::fcntl(self.placeholder, command, 0) })?;
        let id = descriptors::has_room_for(fd).and_then(|()| make(self)).inspect_err(|_| {
            // SAFETY: as above.
            unsafe { real::close(fd) };
        })?;
        *self.sockets.nonblocking(id)? = flags & libc::SOCK_NONBLOCK != 0;
        descriptors::set_socket(fd, id);
        Ok(fd)
    }
}
