//! The layer's side of secureTCP: when the stack runs, and how its thread sleeps.
//!
//! The stack has no thread. It runs in rounds, inside the program's calls. A program with an
//! event loop gets a round at each wait, so that it reads the clock once for a batch of requests,
//! and its replies carry the acknowledgements. Any other program gets one at each call.

use std::ffi::c_int;
use std::time::Duration;

use tunic_sockets_core::wire::Wire;
use tunic_sockets_core::{Backend, Command, Event, Fault, Id};

use crate::bell::PacketBell;
use crate::clock;

/// An event loop that makes this many calls without a wait gets a round all the same.
const MOST_CALLS: u32 = 512;
/// How long a busy program goes without leaving the enclave to look at its other descriptors.
const LOOK_OUTSIDE_AFTER: Duration = Duration::from_millis(1);

pub struct Tunnel {
    pub wire: Wire<'static>,
    pub bell: PacketBell,
    /// Whether the program waits with `epoll`, and so will soon wait again.
    has_event_loop: bool,
    calls_left: u32,
    looked_outside: Duration,
    /// Whether the thread that sleeps has been rung for since it fell asleep.
    has_rung: bool,
}

impl Tunnel {
    pub fn new(wire: Wire<'static>, bell: PacketBell) -> Self {
        Self {
            wire,
            bell,
            has_event_loop: false,
            calls_left: 0,
            looked_outside: Duration::ZERO,
            has_rung: false,
        }
    }

    /// Makes the next call run a round.
    pub fn hurry(&mut self) {
        self.calls_left = 0;
    }

    /// The program has come to a wait of its event loop.
    pub fn turn_event_loop(&mut self) {
        self.has_event_loop = true;
        self.hurry();
    }

    pub fn end_event_loop(&mut self) {
        self.has_event_loop = false;
        self.hurry();
    }

    /// Runs a round if one is due. What the new packets call for is not sent yet.
    pub fn catch_up(&mut self) {
        if self.calls_left > 0 {
            return;
        }
        // This is the program's `clock_gettime`, and so the trusted clock when that is on.
        // Reading it renews the coarse clock.
        self.wire.advance(clock::monotonic());
        self.wire.transmit();
        self.wire.receive();
        self.calls_left = if self.has_event_loop { MOST_CALLS } else { 0 };
    }

    /// Ends one of the program's calls. A thread that sleeps cannot know what this one has done.
    pub fn end_call(&mut self, has_sleeper: bool) {
        self.calls_left = if has_sleeper { 0 } else { self.calls_left.saturating_sub(1) };
        if self.calls_left == 0 {
            self.catch_up();
            self.wire.transmit();
        }
        if has_sleeper && !std::mem::replace(&mut self.has_rung, true) {
            self.bell.ring();
        }
    }

    pub fn must_look_outside(&self) -> bool {
        self.wire.now() >= self.looked_outside + LOOK_OUTSIDE_AFTER
    }

    /// Asks to be woken, and returns for how many milliseconds the caller may sleep.
    pub fn fall_asleep(&mut self) -> c_int {
        self.wire.fall_asleep().as_micros().div_ceil(1000) as c_int
    }

    /// Follows a wait outside.
    pub fn wake_up(&mut self, rang: bool) {
        self.wire.wake_up();
        self.has_rung = false;
        if rang {
            self.bell.silence();
        }
    }

    /// Runs the round that follows a look at the other descriptors.
    pub fn return_from_outside(&mut self) {
        self.hurry();
        self.catch_up();
        self.looked_outside = self.wire.now();
    }
}

impl Backend for Tunnel {
    fn submit(&mut self, id: Id, command: &Command, payload: &[u8]) {
        self.wire.stack.submit(id, command, payload);
    }

    fn refresh(&mut self) -> Result<(), Fault> {
        self.wire.stack.refresh()
    }

    fn next(&mut self, payload: &mut Vec<u8>) -> Result<Option<(Id, Event)>, Fault> {
        self.wire.stack.next(payload)
    }
}
