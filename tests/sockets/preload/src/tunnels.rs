//! Tunnels that no image has.

use std::time::Duration;

use tunic_stack_core::packets::Port;
use tunic_stack_core::wire::{DropReason, Encapsulation};
use tunic_stack_wireguard::WireGuard;

/// No tunnel: the rings hold plain IP packets.
pub struct Plain;

impl Encapsulation for Plain {
    fn tick(&mut self, _: Duration, _: &mut Port) {}

    fn open<'a>(
        &'a mut self,
        _: Duration,
        message: &'a [u8],
        _: &mut Port,
    ) -> Result<Option<&'a [u8]>, DropReason> {
        Ok(Some(message))
    }

    fn seal(&mut self, buffer: &mut [u8], len: usize, port: &mut Port) {
        port.send(&buffer[..len]);
    }

    fn established(&self) -> Option<Duration> {
        Some(Duration::ZERO)
    }

    fn handshakes(&self) -> u64 {
        0
    }
}

/// WireGuard on a clock that runs `speed` times as fast as the stack's.
pub struct Hurried {
    pub tunnel: WireGuard,
    pub speed: u32,
}

impl Encapsulation for Hurried {
    fn tick(&mut self, now: Duration, port: &mut Port) {
        self.tunnel.tick(now * self.speed, port);
    }

    fn open<'a>(
        &'a mut self,
        now: Duration,
        message: &'a [u8],
        port: &mut Port,
    ) -> Result<Option<&'a [u8]>, DropReason> {
        self.tunnel.open(now * self.speed, message, port)
    }

    fn seal(&mut self, buffer: &mut [u8], len: usize, port: &mut Port) {
        self.tunnel.seal(buffer, len, port);
    }

    fn established(&self) -> Option<Duration> {
        self.tunnel.established().map(|since| since / self.speed)
    }

    fn handshakes(&self) -> u64 {
        self.tunnel.handshakes()
    }
}
