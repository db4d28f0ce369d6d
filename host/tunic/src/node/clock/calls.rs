//! Answers the loader's `gettimeofday`.
//!
//! Gramine ignores that call's result, and a call that waits for us can be interrupted by SIGCONT,
//! with which Gramine wakes threads. So that signal's handler is given `SA_RESTART`. Gramine still
//! ends the calls that it wants interrupted: it tells them by their address.

use std::io;

use anyhow::Error;
use libc::{SIGCONT, SYS_gettimeofday, SYS_rt_sigaction};

use super::{Clock, warn};
use crate::node::seccomp::{Answer, Call, Pattern};

/// Where the kernel's `struct sigaction` has its flags.
const SA_FLAGS: u64 = 8;

pub struct Calls {
    clock: Clock,
    has_warned: bool,
}

impl Calls {
    pub const PATTERNS: [Pattern; 2] = [
        Pattern { number: SYS_gettimeofday, argument: 0, mask: 0, value: 0 },
        Pattern { number: SYS_rt_sigaction, argument: 0, mask: !0, value: SIGCONT },
    ];

    pub fn new(clock: Clock) -> Self {
        Self { clock, has_warned: false }
    }

    /// `None` leaves the call to others.
    pub fn answer(&mut self, call: &Call) -> Option<Answer> {
        let answer = match (call.number(), call.arguments()) {
            (libc::SYS_gettimeofday, [to, 0, ..]) if to != 0 => self.tell_time(call, to),
            (libc::SYS_rt_sigaction, [_, action, ..]) if action != 0 => restart(call, action),
            _ => return None,
        };
        let report = |error: io::Error| {
            let is_dead = error.raw_os_error() == Some(libc::ESRCH);
            if !is_dead && !std::mem::replace(&mut self.has_warned, true) {
                warn(Error::new(error).context("cannot write to the loader's memory"));
            }
        };
        answer.map_err(report).ok()
    }

    fn tell_time(&self, call: &Call, to: u64) -> io::Result<Answer> {
        let now = self.clock.read().0.enclave;
        let mut time = [now.as_secs(), now.subsec_micros().into()].map(u64::to_ne_bytes);
        call.write(to, time.as_flattened_mut()).map(|()| Answer::Done)
    }
}

fn restart(call: &Call, action: u64) -> io::Result<Answer> {
    let (at, mut flags) = (action.saturating_add(SA_FLAGS), [0; 8]);
    call.read(at, &mut flags)?;
    let flags = u64::from_ne_bytes(flags) | libc::SA_RESTART as u64;
    call.write(at, flags.to_ne_bytes()).map(|()| Answer::Continue)
}
