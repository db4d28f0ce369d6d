//! The seam between a TCP/IP stack and the tunnel that carries its packets.
//!
//! A stack does no I/O and reads no clock. Its owner runs it in rounds:
//! 1. [`Stack::advance`] to the present;
//! 2. [`Stack::input`] for each packet that has arrived;
//! 3. the program's commands, and the events for it, through [`Backend`];
//! 4. [`Stack::output`] for as long as it yields packets and the wire has room;
//! 5. a sleep until a packet arrives or [`Stack::deadline`], unless [`Stack::has_events`].

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::time::Duration;

use tunic_sockets_core::Backend;
pub use tunic_sockets_core::join::Counters;

/// The MTUs that a stack can have: from IPv6's least to a jumbo frame.
pub const MTUS: RangeInclusive<u16> = 1280..=9000;

/// What makes a stack. It has one link, and every other address lies behind it.
#[derive(Clone)]
pub struct Settings {
    /// Its IPv4 address.
    pub ipv4: Option<Ipv4Addr>,
    /// Its IPv6 address.
    pub ipv6: Option<Ipv6Addr>,
    /// The longest IP packet, within [`MTUS`].
    pub mtu: u16,
    /// Secret, random and new at each start. It keys sequence numbers, ports and hash tables.
    pub seed: [u8; 32],
}

/// A back end that turns commands into plain IP packets, and packets into events.
///
/// Times count from any fixed start. One that lies before an earlier one counts as that one.
pub trait Stack: Backend {
    /// Sets the time for the calls that follow, and runs the timers that are due.
    fn advance(&mut self, now: Duration);

    /// Takes one IP packet, which may hold anything. Bytes beyond its own length are ignored.
    fn input(&mut self, packet: &[u8]);

    /// Writes the next IP packet to the start of `packet`, which must have room for the MTU, and
    /// returns its length. While the caller has no room to ask, streams wait, and only so many
    /// datagrams and replies are kept.
    fn output(&mut self, packet: &mut [u8]) -> Option<usize>;

    /// When a timer is next due. It holds once [`Self::output`] has returned `None`.
    fn deadline(&self) -> Option<Duration>;

    /// Whether the next batch may hold an event. Any call can make it so, [`Self::output`] too.
    fn has_events(&self) -> bool;

    /// The totals so far.
    fn counters(&self) -> Counters;
}
