//! Moves packets between a stack and the forwarder's rings, through a tunnel.
//!
//! Beyond what `packets` and the tunnel withstand, a hostile host can:
//! - Turn its clock back. Time here is the sum of the steps forward, so no timer sees that.
//! - Stop its clock, or hurry it. Timers then fire late or early, as if it had dropped packets.
//! - Send without end. A batch is bounded, so the program has its turn.
//! - Leave its ring unread. The packets then stay unmade, in the stack's bounded buffers.

use std::time::Duration;

use tunic_sockets_core::join::{DROP_REASONS, Totals};

use crate::Stack;
use crate::packets::{Malformed, Port};

/// The most packets that the stack takes before the program has its turn.
const BATCH: u64 = 256;
/// The forwarder can start on this many packets while the rest are made.
const PUBLISH_EVERY: u64 = 32;
/// How often the tunnel's timers run.
const TICK: Duration = Duration::from_secs(1);
/// A step of the clock counts as no more than this, which outlasts every key.
const LONGEST_STEP: Duration = Duration::from_secs(600);
/// The forwarder does not say when its ring has room again. These bound the pause between looks.
const SHORTEST_RETRY: Duration = Duration::from_millis(1);
const LONGEST_RETRY: Duration = Duration::from_millis(100);

/// WireGuard forbids keys of this age.
pub const SESSION_LIFETIME: Duration = Duration::from_secs(180);

/// A sleep as `poll` takes it. It is rounded up, so that timers that lie close share a wake-up.
pub fn milliseconds(sleep: Duration) -> i32 {
    sleep.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX)
}

/// Why a message from the forwarder was dropped, in the order of [`DROP_REASONS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropReason {
    /// No current key vouches for it.
    Altered,
    /// It has come before, or is too old to tell.
    Replayed,
    /// It is not of the tunnel's protocol.
    Plain,
    /// Its length or its content is impossible.
    Malformed,
    /// The packet inside is not for us, or from an address that no peer can have.
    Misaddressed,
    /// It is one handshake too many.
    Throttled,
}

/// Hides IP packets from the host. It does no I/O, and sends by appending to `port`.
pub trait Encapsulation {
    /// Runs its timers. `now` never goes back, and is the same in all calls of one round.
    fn tick(&mut self, now: Duration, port: &mut Port);

    /// Takes a message, and yields the IP packet in it, if it is not only about the tunnel.
    fn open<'a>(
        &'a mut self,
        now: Duration,
        message: &'a [u8],
        port: &mut Port,
    ) -> Result<Option<&'a [u8]>, DropReason>;

    /// Sends the first `len` bytes of `buffer`, which is as long as the MTU and may be changed.
    fn seal(&mut self, buffer: &mut [u8], len: usize, port: &mut Port);

    /// When the keys in use were agreed. Without keys, [`Self::seal`] sends nothing.
    fn established(&self) -> Option<Duration>;

    /// How many handshakes have succeeded.
    fn handshakes(&self) -> u64;
}

/// A stack, and its way to the network.
pub struct Wire<'m> {
    /// What speaks TCP/IP.
    pub stack: Box<dyn Stack + Send>,
    tunnel: Box<dyn Encapsulation + Send>,
    port: Port<'m>,
    last_reading: Option<Duration>,
    now: Duration,
    next_tick: Duration,
    /// Since when the outgoing ring has had no room.
    full_since: Option<Duration>,
    /// In and out, since [`Self::take_packets`].
    packets: u64,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    refusals: [u64; DROP_REASONS.len()],
}

impl<'m> Wire<'m> {
    /// `mtu` is the stack's.
    pub fn new(
        stack: Box<dyn Stack + Send>,
        tunnel: Box<dyn Encapsulation + Send>,
        port: Port<'m>,
        mtu: u16,
    ) -> Self {
        Self {
            stack,
            tunnel,
            port,
            last_reading: None,
            now: Duration::ZERO,
            next_tick: Duration::ZERO,
            full_since: None,
            packets: 0,
            incoming: Vec::new(),
            outgoing: vec![0; mtu.into()],
            refusals: Default::default(),
        }
    }

    /// The time of this round. It starts at zero and never goes back.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// Starts a round at a clock's `reading`, and runs the timers that are due.
    pub fn advance(&mut self, reading: Duration) {
        let last = self.last_reading.replace(reading).unwrap_or(reading);
        self.now += reading.saturating_sub(last).min(LONGEST_STEP);
        if self.now >= self.next_tick {
            self.next_tick = self.now + TICK;
            self.tunnel.tick(self.now, &mut self.port);
            self.port.publish();
        }
        self.stack.advance(self.now);
    }

    /// Gives the stack a batch of packets.
    pub fn receive(&mut self) {
        if !self.port.has_packets() {
            return;
        }
        if self.port.start_batch(BATCH) == Err(Malformed) {
            self.refusals[DropReason::Malformed as usize] += 1;
        }
        while let Some(received) = self.port.receive(&mut self.incoming) {
            self.packets += 1;
            let opened = match received {
                Ok(()) => self.tunnel.open(self.now, &self.incoming, &mut self.port),
                Err(Malformed) => Err(DropReason::Malformed),
            };
            match opened {
                Ok(Some(packet)) => self.stack.input(packet),
                Ok(None) => self.port.publish(),
                Err(refusal) => self.refusals[refusal as usize] += 1,
            }
        }
    }

    /// Sends what the stack has, as far as there are keys and room.
    pub fn transmit(&mut self) {
        if self.tunnel.established().is_none() {
            return;
        }
        let mut count = 0;
        while self.port.has_room() {
            self.full_since = None;
            let Some(len) = self.stack.output(&mut self.outgoing) else { break };
            self.tunnel.seal(&mut self.outgoing, len, &mut self.port);
            count += 1;
            if count % PUBLISH_EVERY == 0 {
                self.port.publish();
            }
        }
        if count > 0 {
            self.packets += count;
            self.port.publish();
        }
        if !self.port.has_room() {
            self.full_since.get_or_insert(self.now);
        }
    }

    /// Whether another round would find something to do at once.
    pub fn has_work(&self) -> bool {
        self.stack.has_events() || self.port.has_packets()
    }

    /// After [`Self::transmit`]: how long until the stack may have more to send. `None` if only a
    /// packet can bring that about.
    pub fn patience(&self) -> Option<Duration> {
        self.tunnel.established()?;
        match self.full_since {
            Some(since) => Some(((self.now - since) / 2).clamp(SHORTEST_RETRY, LONGEST_RETRY)),
            None => Some(self.stack.deadline()?.saturating_sub(self.now)),
        }
    }

    /// After [`Self::transmit`]: how long the caller may sleep if no packet comes.
    pub fn longest_sleep(&self) -> Duration {
        if self.has_work() {
            return Duration::ZERO;
        }
        self.patience().unwrap_or(TICK).min(self.next_tick.saturating_sub(self.now))
    }

    /// As [`Self::longest_sleep`], and asks to be woken for a packet.
    pub fn fall_asleep(&mut self) -> Duration {
        let longest = self.longest_sleep();
        if !longest.is_zero() && self.port.fall_asleep() { longest } else { Duration::ZERO }
    }

    /// How many packets have passed since the last call.
    pub fn take_packets(&mut self) -> u64 {
        std::mem::take(&mut self.packets)
    }

    /// Says that we need no wake-up.
    pub fn wake_up(&self) {
        self.port.wake_up();
    }

    /// The totals, for a program whose clock now shows `reading`.
    pub fn totals(&self, reading: Duration) -> Totals {
        let left = |since| SESSION_LIFETIME.saturating_sub(self.now.saturating_sub(since));
        let session_end = self.tunnel.established().map(|since| reading + left(since));
        Totals {
            session_end: session_end.map_or(0, |end| end.as_nanos() as u64),
            handshakes: self.tunnel.handshakes(),
            dropped: self.refusals,
            stack: self.stack.counters(),
        }
    }
}
