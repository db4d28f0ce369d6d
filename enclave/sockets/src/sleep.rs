//! How a thread sleeps until the helper or the forwarder has something for it.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use libc::{EINTR, POLLIN, pollfd};
use tunic_sockets_core::channel::Urgency;
use tunic_sockets_core::message::{Answer, NO_SOCKET};
use tunic_sockets_core::{Backend, Command, Errno};

use crate::clock::{self, across};
use crate::layer::{Guard, Layer, helper_is_gone, lock, sound, stop};
use crate::tunnel::Tunnel;
use crate::{checked, real};

/// Only one thread at a time hears the bells. The others look this often.
const FOLLOWER_SLEEP_MS: c_int = 2;

/// The helper answers every question at once, unless the host has stopped it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a program that ends waits for what it has sent to be taken.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

/// The descriptors of the helper's bell and the forwarder's. A negative one is passed over.
pub type Bells = [c_int; 2];
/// Which of [`Bells`] have rung.
pub type Rang = [bool; 2];

pub fn wait_for(bells: Bells, timeout: c_int) -> Result<Rang, Errno> {
    let mut entries = bells.map(|fd| pollfd { fd, events: POLLIN, revents: 0 });
    // SAFETY: there are this many entries.
    checked(across(|| unsafe { real::poll(entries.as_mut_ptr(), entries.len() as _, timeout) }))?;
    Ok(entries.map(|entry| entry.revents != 0))
}

/// Sleeps without the lock for at most `timeout` milliseconds, or for a while if that is negative.
/// `wait` does the sleeping, for as long as it is told. It is not called if the stack has work.
pub fn sleep(
    mut layer: Guard,
    timeout: c_int,
    wait: impl FnOnce(c_int) -> Result<Rang, Errno>,
) -> Result<Guard, Errno> {
    layer.wake_helper(Urgency::Low);
    if let Some(tunnel) = layer.tunnel() {
        tunnel.wire.transmit();
        if timeout != 0 && tunnel.wire.has_work() && !tunnel.must_look_outside() {
            tunnel.hurry();
            return Ok(layer);
        }
    }
    let is_leader = !std::mem::replace(&mut layer.has_sleeper, true);
    let longest = match timeout {
        0 => 0,
        _ if is_leader => layer.fall_asleep(),
        _ => FOLLOWER_SLEEP_MS,
    };
    drop(layer);
    let rang = across(|| wait(if timeout < 0 { longest } else { timeout.min(longest) }));
    clock::claim();
    let mut layer = lock().ok_or(libc::EBADF)?;
    if is_leader {
        layer.has_sleeper = false;
        layer.wake_up(rang.unwrap_or_default());
    }
    if let Some(tunnel) = layer.tunnel() {
        tunnel.return_from_outside();
    }
    rang.map(|_| layer)
}

impl Layer {
    pub fn bells(&mut self) -> Bells {
        [self.bell.0, self.tunnel().map_or(-1, |tunnel| tunnel.bell.fd)]
    }

    /// Has a thread that sleeps look again, after a change that came from no event. In a tunnel,
    /// every call does that.
    pub fn wake_sleeper(&mut self) {
        if self.has_sleeper && self.tunnel().is_none() {
            self.sockets.backend.submit(NO_SOCKET, &Command::Echo, &[]);
        }
    }

    fn fall_asleep(&mut self) -> c_int {
        let longest = if self.sockets.backend.has_refusals() { 0 } else { self.await_helper() };
        self.tunnel().map_or(longest, |tunnel| tunnel.fall_asleep().min(longest))
    }

    fn wake_up(&mut self, [helper, forwarder]: Rang) {
        self.hear_helper(helper);
        if let Some(tunnel) = self.tunnel() {
            tunnel.wake_up(forwarder);
        }
    }

    fn await_helper(&mut self) -> c_int {
        let least = if self.sockets.awaits_room() { Urgency::Low } else { Urgency::High };
        sound(self.sockets.backend.helper.fall_asleep(least))
    }

    fn hear_helper(&mut self, rang: bool) {
        self.sockets.backend.helper.wake_up();
        if rang && !self.bell.silence() {
            // The helper's last act may have been to find the memory corrupt; say so if we do too.
            self.pump();
            helper_is_gone();
        }
    }

    /// Sleeps with the lock held, until the helper has something to say.
    fn nap(&mut self) {
        // A helper that is busy asks for no wake-up, but must not make us wait out its pause.
        self.sockets.backend.helper.must_wake_peer(Urgency::Low);
        if !self.bell.ring() {
            helper_is_gone();
        }
        let timeout = self.await_helper();
        // Another thread that sleeps takes the ring too, and might do so before we hear it.
        let timeout = if self.has_sleeper { timeout.min(FOLLOWER_SLEEP_MS) } else { timeout };
        match wait_for([self.bell.0, -1], timeout) {
            Ok([rang, _]) => self.hear_helper(rang),
            Err(EINTR) => self.hear_helper(false),
            Err(_) => stop("the program has closed the connection to the helper"),
        }
    }

    /// Waits for the answer to the question that was put. The lock keeps other questions out.
    pub fn answer(&mut self) -> Result<Answer, Errno> {
        let mut asked = None;
        loop {
            // The stack answers at once, and the helper must not hear that there was a question.
            self.pump();
            if let Some(answer) = self.sockets.take_answer() {
                if self.has_sleeper {
                    // A nap withdraws the sleeper's wish to be woken.
                    self.await_helper();
                    self.wake_sleeper();
                }
                return answer;
            }
            let now = clock::coarse();
            if now.saturating_sub(*asked.get_or_insert(now)) > ANSWER_TIMEOUT {
                stop("the socket helper does not answer");
            }
            self.nap();
        }
    }

    /// Runs on while the helper's ring has no room for all, or the stack has more to send.
    pub fn hand_over(&mut self) {
        let start = Instant::now();
        while self.sockets.backend.helper.has_backlog() && start.elapsed() < FINISH_TIMEOUT {
            self.nap();
            self.pump();
        }
        while self.tunnel().map(Tunnel::return_from_outside).is_some() {
            self.pump();
            let Some(tunnel) = self.tunnel() else { return };
            tunnel.wire.transmit();
            let left = FINISH_TIMEOUT.saturating_sub(start.elapsed());
            if tunnel.wire.patience().is_none_or(|patience| patience >= left) {
                return;
            }
            let rang = wait_for([-1, tunnel.bell.fd], tunnel.fall_asleep());
            tunnel.wake_up(rang.is_ok_and(|[_, rang]| rang));
        }
    }
}
