//! The stack's one link: its addresses, and the packets that wait for it outside any connection.
//!
//! A stranger can:
//! - Claim our address, a loopback address or a group's, to pass for local or to have us answer
//!   many. Such packets are dropped.
//! - Ask for replies faster than the wire takes them. A packet gets at most one, and replies may
//!   fill only half the queue, which leaves room for the program's own datagrams.

use std::collections::VecDeque;
use std::net::IpAddr;

use libc::ENETUNREACH;
use smoltcp::wire::{IpRepr, TCP_HEADER_LEN, TcpRepr};
use tunic_sockets_core::Errno;
use tunic_stack_core::stack::{MTUS, Settings};

use crate::limits::QUEUED_PACKETS;
use crate::packet::{self, Flow, Packet};

const SPARES: usize = 64;

/// Why a packet is sent.
#[derive(Clone, Copy)]
pub enum Cause {
    Program,
    Stranger,
}

pub struct Link {
    pub mtu: usize,
    ipv4: Option<IpAddr>,
    ipv6: Option<IpAddr>,
    queue: VecDeque<(Vec<u8>, IpAddr)>,
    spares: Vec<Vec<u8>>,
}

/// Whether `address` can name one host behind the link.
fn is_unicast(address: IpAddr) -> bool {
    let is_special = match address {
        IpAddr::V4(ip) => ip.is_broadcast() || ip.octets()[0] == 0,
        IpAddr::V6(ip) => ip.is_unspecified() || ip.to_ipv4_mapped().is_some(),
    };
    !(is_special || address.is_loopback() || address.is_multicast())
}

impl Link {
    pub fn new(settings: &Settings) -> Self {
        Self {
            mtu: settings.mtu.clamp(*MTUS.start(), *MTUS.end()).into(),
            ipv4: settings.ipv4.map(IpAddr::V4),
            ipv6: settings.ipv6.map(IpAddr::V6),
            queue: VecDeque::new(),
            spares: Vec::new(),
        }
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        self.ipv4.into_iter().chain(self.ipv6)
    }

    pub fn is_own(&self, address: IpAddr) -> bool {
        self.ipv4 == Some(address) || self.ipv6 == Some(address)
    }

    pub fn admits(&self, packet: &Packet) -> bool {
        self.is_own(packet.to) && is_unicast(packet.from) && packet.from != packet.to
    }

    /// Our address for packets to `remote`.
    pub fn source_for(&self, remote: IpAddr) -> Result<IpAddr, Errno> {
        let own = if remote.is_ipv4() { self.ipv4 } else { self.ipv6 };
        own.filter(|_| is_unicast(remote)).ok_or(ENETUNREACH)
    }

    /// The most data in a segment to or from `remote`.
    pub fn mss(&self, remote: IpAddr) -> u16 {
        (self.mtu - packet::header_len(remote) - TCP_HEADER_LEN) as u16
    }

    /// Queues a packet whose payload `write` fills, unless it is too long or the queue is full.
    pub fn push(&mut self, cause: Cause, header: &IpRepr, write: impl FnOnce(&mut [u8])) {
        let limit = match cause {
            Cause::Program => QUEUED_PACKETS,
            Cause::Stranger => QUEUED_PACKETS / 2,
        };
        if self.queue.len() < limit && header.buffer_len() <= self.mtu {
            let mut bytes = self.spares.pop().unwrap_or_default();
            bytes.resize(header.buffer_len(), 0);
            write(packet::write_header(&mut bytes, header));
            self.queue.push_back((bytes, header.dst_addr().into()));
        }
    }

    pub fn push_segment(&mut self, cause: Cause, flow: &Flow, segment: &TcpRepr) {
        let header = flow.outbound(segment);
        self.push(cause, &header, |payload| packet::write_segment(payload, &header, segment));
    }

    /// Moves the first packet to `buffer`, and returns its length and destination.
    pub fn pop(&mut self, buffer: &mut [u8]) -> Option<(usize, IpAddr)> {
        let (mut bytes, to) = self.queue.pop_front()?;
        let len = bytes.len();
        buffer[..len].copy_from_slice(&bytes);
        if self.spares.len() < SPARES {
            bytes.clear();
            self.spares.push(bytes);
        }
        Some((len, to))
    }
}
