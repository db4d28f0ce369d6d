//! The one table of sockets, its tie to the helper, and how a thread sleeps on it.
//!
//! A hostile host can:
//! - Offer no shared memory. The program then has Gramine's own sockets, which trust it no more.
//! - Offer too little, or take it away. An access then faults, which ends the program.
//! - Have it mapped over private memory. Gramine maps it only outside the enclave.
//! - Break the protocol, or end the helper. The program stops, with the cause.

use std::ffi::{CStr, c_int};
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use libc::{EAGAIN, EINTR, POLLIN, pollfd};
use tunic_net::channel::{EnclaveEnd, Memory, Urgency};
use tunic_net::message::{Answer, NO_SOCKET};
use tunic_net::{Backend, Command, Errno, Fault, Id, Sockets};

use crate::bell::Bell;
use crate::{checked, clock, descriptors, real};

/// The variable that names the shared memory. The manifest fixes its value.
const MEMORY_VARIABLE: &CStr = c"TUNIC_SOCKETS";

/// Only one thread at a time hears the bell. The others look this often.
const FOLLOWER_SLEEP_MS: c_int = 2;

/// The helper answers every question at once, unless the host has stopped it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a program that ends waits for the helper to take what it has sent.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

static LAYER: OnceLock<Mutex<Layer>> = OnceLock::new();

pub type Guard = MutexGuard<'static, Layer>;

pub struct Layer {
    pub sockets: Sockets<EnclaveEnd<'static>>,
    pub bell: Bell,
    /// Each socket's number is held by a copy of this descriptor. It is a folder, so a call that
    /// the layer does not cover fails.
    placeholder: c_int,
    has_sleeper: bool,
    /// How many waits in a row have passed over the descriptors that are not ours.
    pub skipped_waits: u32,
}

fn stop(cause: impl Display) -> ! {
    writeln!(io::stderr(), "Tunic: the socket layer stops the program: {cause}").ok();
    // SAFETY: this only ends the process.
    unsafe { libc::_exit(1) }
}

fn helper_is_gone() -> ! {
    stop("its helper has ended. Start the node again.")
}

fn sound<T>(result: Result<T, Fault>) -> T {
    result.unwrap_or_else(|fault| {
        stop(format_args!(
            "{fault}. The helper or its shared memory is corrupt. Start the node again, and \
             suspect the host if this recurs."
        ))
    })
}

/// Runs before `main`.
pub extern "C" fn start() {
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
    // SAFETY: no other thread runs yet, and the strings are terminated. The mapping is aligned,
    // large enough and never removed, and any content is a valid `Memory`.
    let (memory, placeholder) = unsafe {
        let path = libc::getenv(MEMORY_VARIABLE.as_ptr());
        if path.is_null() {
            return Ok(None);
        }
        let fd = match checked(libc::open(path, libc::O_RDWR | libc::O_CLOEXEC)) {
            Err(libc::ENOENT) => return Ok(None),
            fd => fd?,
        };
        let (len, access) = (size_of::<Memory>(), libc::PROT_READ | libc::PROT_WRITE);
        let memory = libc::mmap(std::ptr::null_mut(), len, access, libc::MAP_SHARED, fd, 0);
        checked(memory as isize)?;
        real::close(fd);
        let placeholder = checked(libc::open(c"/".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC))?;
        (&*memory.cast::<Memory>(), placeholder)
    };
    let channel = EnclaveEnd::enclave(memory);
    let port = channel.peer_port().unwrap_or_else(|| {
        stop("its helper is of another release. Run the node with the tunic of its own release.")
    });
    let bell = Bell::connect(&channel, port)?;
    clock::PULSE.set(channel.pulse()).ok();
    let sockets = Sockets::new(channel);
    Ok(Some(Layer { sockets, bell, placeholder, has_sleeper: false, skipped_waits: 0 }))
}

/// Runs after `main`, and hands over what the ring had no room for.
pub extern "C" fn finish() {
    // `exit` may come from a signal handler that has interrupted the lock's holder.
    let Some(Ok(mut layer)) = LAYER.get().map(Mutex::try_lock) else { return };
    layer.sockets.backend.submit(NO_SOCKET, &Command::Goodbye, &[]);
    let start = Instant::now();
    while layer.sockets.backend.has_backlog() && start.elapsed() < FINISH_TIMEOUT {
        layer.nap();
        layer.pump();
    }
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
    layer.wake_helper(Urgency::High);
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
        layer.wake_helper(Urgency::High);
        if !matches!(result, Err(EAGAIN))
            || flags & libc::MSG_DONTWAIT != 0
            || *layer.sockets.nonblocking(id)?
        {
            return result;
        }
        let bell = layer.bell.0;
        layer = sleep(layer, -1, |timeout| wait_for(bell, timeout))?;
    }
}

fn wait_for(bell: c_int, timeout: c_int) -> Result<bool, Errno> {
    let mut entry = pollfd { fd: bell, events: POLLIN, revents: 0 };
    // SAFETY: there is one entry.
    Ok(checked(unsafe { real::poll(&mut entry, 1, timeout) })? > 0)
}

/// Sleeps without the lock for at most `timeout` milliseconds, or for a while if that is negative.
/// `wait` does the sleeping, for as long as it is told, and says whether the bell rang.
pub fn sleep(
    mut layer: Guard,
    timeout: c_int,
    wait: impl FnOnce(c_int) -> Result<bool, Errno>,
) -> Result<Guard, Errno> {
    let is_leader = !std::mem::replace(&mut layer.has_sleeper, true);
    layer.wake_helper(Urgency::Low);
    let longest = match timeout {
        0 => 0,
        _ if is_leader => layer.fall_asleep(),
        _ => FOLLOWER_SLEEP_MS,
    };
    drop(layer);
    let rang = wait(if timeout < 0 { longest } else { timeout.min(longest) });
    let mut layer = lock().ok_or(libc::EBADF)?;
    if is_leader {
        layer.has_sleeper = false;
        layer.wake_up(rang == Ok(true));
    }
    rang.map(|_| layer)
}

impl Layer {
    pub fn pump(&mut self) {
        sound(self.sockets.pump());
    }

    pub fn wake_helper(&mut self, least: Urgency) {
        if self.sockets.backend.must_wake_peer(least) && !self.bell.ring() {
            helper_is_gone();
        }
    }

    /// Has a thread that sleeps look again, after a change that came from no event.
    pub fn wake_sleeper(&mut self) {
        if self.has_sleeper {
            self.sockets.backend.submit(NO_SOCKET, &Command::Echo, &[]);
        }
    }

    fn fall_asleep(&mut self) -> c_int {
        let least = if self.sockets.awaits_room() { Urgency::Low } else { Urgency::High };
        sound(self.sockets.backend.fall_asleep(least))
    }

    fn wake_up(&mut self, rang: bool) {
        self.sockets.backend.wake_up();
        if rang && !self.bell.silence() {
            // The helper's last act may have been to find the memory corrupt; say so if we do too.
            self.pump();
            helper_is_gone();
        }
    }

    /// Sleeps with the lock held, until the helper has something to say.
    fn nap(&mut self) {
        // A helper that is busy asks for no wake-up, but must not make us wait out its pause.
        self.sockets.backend.must_wake_peer(Urgency::Low);
        if !self.bell.ring() {
            helper_is_gone();
        }
        let timeout = self.fall_asleep();
        // Another thread that sleeps takes the ring too, and might do so before we hear it.
        let timeout = if self.has_sleeper { timeout.min(FOLLOWER_SLEEP_MS) } else { timeout };
        match wait_for(self.bell.0, timeout) {
            Ok(rang) => self.wake_up(rang),
            Err(EINTR) => self.wake_up(false),
            Err(_) => stop("the program has closed the connection to the helper"),
        }
    }

    /// Waits for the answer to the question that was put. The lock keeps other questions out.
    pub fn answer(&mut self) -> Result<Answer, Errno> {
        let asked = Instant::now();
        loop {
            if asked.elapsed() > ANSWER_TIMEOUT {
                stop("the socket helper does not answer");
            }
            self.nap();
            self.pump();
            if let Some(answer) = self.sockets.take_answer() {
                if self.has_sleeper {
                    // The nap has withdrawn the sleeper's wish to be woken.
                    self.fall_asleep();
                    self.wake_sleeper();
                }
                return answer;
            }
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
