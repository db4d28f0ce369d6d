//! A stack and a tunnel inside the program's own process: the benchmark's baseline, and the place
//! for tunnels that no image has.
//!
//! The stack has no thread. It runs whenever the layer would send another enclave its batch.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tunic_sockets::Carrier;
use tunic_sockets_core::channel::Urgency;
use tunic_sockets_core::join::{Settings, Totals};
use tunic_sockets_core::{Backend, Command, Event, Fault, Id};
use tunic_stack::PacketBell;
use tunic_stack_core::packets::Port;
use tunic_stack_core::wire::{Encapsulation, Wire, milliseconds};

use crate::pace::{PAUSE, Pace};

fn now() -> Duration {
    Duration::from_nanos(tunic_node::stack::clock())
}

pub struct Inside {
    wire: Wire<'static>,
    bell: PacketBell,
    pace: Pace,
    /// Whether the next batch of events starts with a batch of packets.
    is_round_due: bool,
    /// Whether a thread sleeps, and has not been rung for.
    must_ring: bool,
}

impl Inside {
    pub fn new(tunnel: Box<dyn Encapsulation + Send>, settings: &Settings) -> Result<Self> {
        let stack = tunic_stack::new_stack(settings).map_err(|cause| anyhow!(cause))?;
        let bell = PacketBell::open()?;
        let port = Port::enclave(tunic_stack::packet_memory()?, bell.port);
        let wire = Wire::new(stack, tunnel, port, settings.mtu);
        Ok(Self { wire, bell, pace: Pace::default(), is_round_due: true, must_ring: false })
    }
}

impl Carrier for Inside {
    fn bell(&self) -> c_int {
        self.bell.socket.as_raw_fd()
    }

    fn flush(&mut self) {
        self.wire.advance(now());
        self.wire.transmit();
        self.is_round_due = true;
        if std::mem::take(&mut self.must_ring) {
            self.bell.socket.send_to(&[0], ("127.0.0.1", self.bell.port)).ok();
        }
    }

    fn fall_asleep(&mut self, _: Urgency) -> c_int {
        self.must_ring = true;
        let is_pause = !self.wire.has_work() && self.pace.should_pause(self.wire.take_packets());
        milliseconds(if is_pause {
            self.wire.longest_sleep().min(PAUSE)
        } else {
            self.wire.fall_asleep()
        })
    }

    fn wake_up(&mut self, rang: bool) {
        self.must_ring = false;
        self.wire.wake_up();
        if rang {
            self.bell.silence();
        }
        self.flush();
    }

    fn has_backlog(&self) -> bool {
        false
    }

    fn totals(&self) -> Totals {
        self.wire.totals(now())
    }
}

impl Backend for Inside {
    fn submit(&mut self, id: Id, command: &Command, payload: &[u8]) {
        self.wire.stack.submit(id, command, payload);
    }

    fn refresh(&mut self) -> Result<(), Fault> {
        if std::mem::take(&mut self.is_round_due) {
            self.wire.receive();
        }
        self.wire.stack.refresh()
    }

    fn next(&mut self, payload: &mut Vec<u8>) -> Result<Option<(Id, Event)>, Fault> {
        self.wire.stack.next(payload)
    }
}
