//! The loop between the program's link and the wire.
//!
//! A wake-up costs more than many packets do. So the stack rings once for a whole round's events,
//! and not at all for those that only update the program's books. Packets come in batches already,
//! as the forwarder polls.

use std::ffi::c_int;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use tunic_sockets_core::channel::Urgency;
use tunic_sockets_core::join::{FromStack, ToStack};
use tunic_sockets_core::message::NO_SOCKET;
use tunic_sockets_core::sealed::Sealed;
use tunic_sockets_core::{Command, Event};
use tunic_stack_core::wire::{Wire, milliseconds};

use crate::bell::{self, Bell, PacketBell};
use crate::clock::Clock;

/// How long the stack goes on sending after its program has ended.
const LINGER: Duration = Duration::from_secs(2);

pub type Link = Sealed<'static, FromStack, ToStack>;

pub struct Server {
    wire: Wire<'static>,
    link: Link,
    bell: Bell,
    packet_bell: PacketBell,
    clock: Clock,
    payload: Vec<u8>,
}

impl Server {
    pub fn new(wire: Wire<'static>, link: Link, bell: Bell, packet_bell: PacketBell) -> Self {
        let (clock, payload) = Default::default();
        Self { wire, link, bell, packet_bell, clock, payload }
    }

    pub fn run(mut self) -> Result<()> {
        loop {
            self.advance();
            self.obey()?;
            // A node that has hung must look it, and takes in nothing.
            let is_serving = !self.clock.has_program_hung();
            if is_serving {
                self.wire.transmit();
                self.wire.receive();
                self.report()?;
                self.wire.transmit();
            }
            if !self.sleep(is_serving)? {
                self.obey()?;
                return self.linger();
            }
        }
    }

    fn advance(&mut self) {
        // Under Gramine, the monotonic clock is this one too.
        let reading = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        self.wire.advance(self.clock.read(reading));
    }

    fn obey(&mut self) -> Result<()> {
        self.link.channel.start_batch()?;
        while let Some((message, payload)) = self.link.receive()? {
            match message {
                ToStack::Command(id, command) => self.wire.stack.submit(id, &command, payload),
                ToStack::Beat(nanos) => {
                    let reading = Duration::from_nanos(nanos);
                    self.wire.advance(self.clock.beat(reading));
                    let totals = FromStack::Totals(self.wire.totals(reading));
                    self.link.send(&totals, &[], Urgency::Low)?;
                }
                ToStack::Join => bail!("its program has joined twice"),
            }
        }
        Ok(())
    }

    fn report(&mut self) -> Result<()> {
        self.wire.stack.refresh()?;
        while let Some((id, event)) = self.wire.stack.next(&mut self.payload)? {
            let can_wait = matches!(event, Event::Sent(_) | Event::Figures(_));
            let urgency = if can_wait { Urgency::Low } else { Urgency::High };
            self.link.send(&FromStack::Event(id, event), &self.payload, urgency)?;
        }
        self.link.seal()?;
        if self.link.channel.must_wake_peer(Urgency::Low) {
            self.bell.ring();
        }
        Ok(())
    }

    /// `false` once the program is gone.
    fn sleep(&mut self, is_serving: bool) -> Result<bool> {
        let for_wire = if is_serving { milliseconds(self.wire.fall_asleep()) } else { c_int::MAX };
        let timeout = match for_wire {
            0 => 0,
            _ => self.link.channel.fall_asleep(Urgency::Low)?.min(for_wire),
        };
        // A stack that is never idle still learns of its program's end, when the beats stop.
        let mut rang = [false; 2];
        if timeout > 0 {
            rang = bell::wait(Some(&self.bell), Some(&self.packet_bell), timeout)?;
        }
        self.link.channel.wake_up();
        self.wake_up(rang[1]);
        Ok(!rang[0] || self.bell.silence())
    }

    fn wake_up(&mut self, rang: bool) {
        self.wire.wake_up();
        if rang {
            self.packet_bell.silence();
        }
    }

    /// Closes every socket, as a kernel does, and delivers what they hold if that is soon done.
    fn linger(&mut self) -> Result<()> {
        self.wire.stack.submit(NO_SOCKET, &Command::Goodbye, &[]);
        self.clock.outlast_program();
        let end = self.clock.host() + LINGER;
        loop {
            self.advance();
            self.wire.receive();
            self.wire.stack.refresh()?;
            while self.wire.stack.next(&mut self.payload)?.is_some() {}
            self.wire.transmit();
            let left = end.saturating_sub(self.clock.host());
            if self.wire.patience().is_none_or(|patience| patience >= left) {
                return Ok(());
            }
            let timeout = milliseconds(self.wire.fall_asleep());
            let [_, rang] = bell::wait(None, Some(&self.packet_bell), timeout)?;
            self.wake_up(rang);
        }
    }
}
