//! The layer's side of secureTCP: the link to the stack's enclave.
//!
//! A stack that a stranger has taken over can lie, which `events` and `split` withstand. It can
//! break the protocol or end, and then the program stops. It can fall silent, as a network can.

use std::ffi::c_int;

use tunic_sockets_core::channel::Urgency;
use tunic_sockets_core::join::{FromStack, ReadClock, ToStack, Totals};
use tunic_sockets_core::sealed::Sealed;
use tunic_sockets_core::{Backend, Command, Event, Fault, Id};

use crate::bell::Bell;
use crate::clock;
use crate::layer::sound;

/// How often the stack hears the time, in nanoseconds. No sleep lasts longer than twice this.
const BEAT: u64 = 500_000_000;

/// What carries a program's sockets in a tunnel. The benchmark's baseline is a second kind.
pub trait Carrier: Backend + Send {
    /// The descriptor that becomes readable to end a sleep.
    fn bell(&self) -> c_int;

    /// Sets going the commands that have gathered.
    fn flush(&mut self);

    /// Asks to be woken for events of `least` urgency or more, and returns for how many
    /// milliseconds the caller may sleep.
    fn fall_asleep(&mut self, least: Urgency) -> c_int;

    /// Follows each wait.
    fn wake_up(&mut self, rang: bool);

    /// Whether commands would be lost if the program ended now.
    fn has_backlog(&self) -> bool;

    /// The newest totals.
    fn totals(&self) -> Totals;
}

pub struct StackEnclave {
    pub link: Sealed<'static, ToStack, FromStack>,
    pub bell: Bell,
    pub clock: ReadClock,
    pub last_beat: [u64; 2],
    pub totals: Totals,
}

impl Carrier for StackEnclave {
    fn bell(&self) -> c_int {
        self.bell.fd()
    }

    fn flush(&mut self) {
        // The host's clock counts too, as the trusted one may stand still for a while.
        let now = [(self.clock)(), clock::coarse().as_nanos() as u64];
        if now.iter().zip(self.last_beat).any(|(now, last)| now.abs_diff(last) >= BEAT) {
            self.last_beat = now;
            sound(self.link.send(&ToStack::Beat(now[0]), &[], Urgency::High));
        }
        sound(self.link.seal());
        if self.link.channel.must_wake_peer(Urgency::Low) {
            self.bell.ring();
        }
    }

    fn fall_asleep(&mut self, least: Urgency) -> c_int {
        sound(self.link.channel.fall_asleep(least))
    }

    fn wake_up(&mut self, rang: bool) {
        self.link.channel.wake_up();
        if rang {
            self.bell.silence();
        }
    }

    fn has_backlog(&self) -> bool {
        self.link.channel.has_backlog()
    }

    fn totals(&self) -> Totals {
        self.totals
    }
}

impl Backend for StackEnclave {
    fn submit(&mut self, id: Id, command: &Command, payload: &[u8]) {
        sound(self.link.send(&ToStack::Command(id, command.clone()), payload, Urgency::High));
    }

    fn refresh(&mut self) -> Result<(), Fault> {
        self.link.channel.start_batch().map(drop)
    }

    fn next(&mut self, payload: &mut Vec<u8>) -> Result<Option<(Id, Event)>, Fault> {
        loop {
            match self.link.receive()? {
                None => return Ok(None),
                Some((FromStack::Totals(totals), _)) => self.totals = totals,
                Some((FromStack::Event(id, event), bytes)) => {
                    bytes.clone_into(payload);
                    return Ok(Some((id, event)));
                }
            }
        }
    }
}
