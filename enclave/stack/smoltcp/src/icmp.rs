//! ICMP: echoes, the path's MTU, and news that a destination cannot be reached.
//!
//! Anyone can send an error about any flow. As RFC 5927 advises, one about a connection must quote
//! a sequence number in flight, cannot end a connection that stands, and cannot make its segments
//! tiny. It affects no other connection. Redirects are ignored.

use libc::{EACCES, ECONNREFUSED, EHOSTUNREACH, ENETUNREACH};
use smoltcp::wire::{Icmpv4Packet, Icmpv6Packet, IpProtocol, IpRepr, TCP_HEADER_LEN, TcpSeqNumber};
use tunic_sockets_core::Errno;

use crate::Smoltcp;
use crate::link::Cause;
use crate::packet::{self, Flow, Packet};

/// The least MTUs that we believe: Linux's `min_pmtu`, and IPv6's least.
const LEAST_MTU_V4: usize = 552;
const LEAST_MTU_V6: usize = 1280;
const ECHO_REPLY_V4: u8 = 0;
const ECHO_REPLY_V6: u8 = 129;

enum Message {
    Echo,
    TooBig(usize),
    Unreachable(Errno),
}

/// The message, and what follows its header.
fn parse<'a>(packet: &Packet<'a>) -> Option<(Message, &'a [u8])> {
    use std::net::IpAddr::{V4, V6};
    let (&[kind, code, _, _, a, b, c, d], rest) = packet.payload.split_first_chunk()?;
    let mtu = u32::from_be_bytes([a, b, c, d]) as usize;
    let message = match (packet.protocol, packet.from, packet.to) {
        (IpProtocol::Icmp, V4(_), V4(_)) => {
            Icmpv4Packet::new_unchecked(packet.payload).verify_checksum().then_some(())?;
            match (kind, code) {
                (8, 0) => Message::Echo,
                (3, 0) => Message::Unreachable(ENETUNREACH),
                (3, 3) => Message::Unreachable(ECONNREFUSED),
                (3, 4) => Message::TooBig((mtu & 0xffff).max(LEAST_MTU_V4)),
                (3, _) => Message::Unreachable(EHOSTUNREACH),
                _ => return None,
            }
        }
        (IpProtocol::Icmpv6, V6(from), V6(to)) => {
            Icmpv6Packet::new_unchecked(packet.payload).verify_checksum(&from, &to).then_some(())?;
            match (kind, code) {
                (128, 0) => Message::Echo,
                (1, 0) => Message::Unreachable(ENETUNREACH),
                (1, 1 | 5 | 6) => Message::Unreachable(EACCES),
                (1, 4) => Message::Unreachable(ECONNREFUSED),
                (1, _) => Message::Unreachable(EHOSTUNREACH),
                (2, _) => Message::TooBig(mtu.max(LEAST_MTU_V6)),
                _ => return None,
            }
        }
        _ => return None,
    };
    Some((message, rest))
}

/// Turns a copy of an echo request into the reply.
fn make_reply(bytes: &mut [u8], header: &IpRepr) {
    match header {
        IpRepr::Ipv4(_) => {
            bytes[0] = ECHO_REPLY_V4;
            Icmpv4Packet::new_unchecked(bytes).fill_checksum();
        }
        IpRepr::Ipv6(header) => {
            bytes[0] = ECHO_REPLY_V6;
            Icmpv6Packet::new_unchecked(bytes).fill_checksum(&header.src_addr, &header.dst_addr);
        }
    }
}

impl Smoltcp {
    pub(crate) fn receive_icmp(&mut self, packet: &Packet) -> Option<()> {
        let (message, quote) = parse(packet)?;
        if let Message::Echo = message {
            let header =
                packet::header(packet.to, packet.from, packet.protocol, packet.payload.len());
            self.link.push(Cause::Stranger, &header, |bytes| {
                bytes.copy_from_slice(packet.payload);
                make_reply(bytes, &header);
            });
            return Some(());
        }
        let quoted = Packet::parse_start(quote).filter(|quoted| quoted.from == packet.to)?;
        let &[a, b, c, d, ref seq @ ..] = quoted.payload.first_chunk::<8>()?;
        let (local_port, remote_port) = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
        let flow = Flow { local: quoted.from, remote: quoted.to, local_port, remote_port };
        match (quoted.protocol, message) {
            (IpProtocol::Udp, Message::Unreachable(errno)) => self.fail_datagram(&flow, errno),
            (IpProtocol::Tcp, message) => {
                self.warn_connection(&flow, TcpSeqNumber(i32::from_be_bytes(*seq)), message)
            }
            _ => None,
        }
    }

    fn warn_connection(&mut self, flow: &Flow, seq: TcpSeqNumber, message: Message) -> Option<()> {
        let slot = *self.flows.get(flow)?;
        let connection = &mut self.connections[slot];
        connection.socket.unacknowledged().contains(&seq).then_some(())?;
        match message {
            Message::TooBig(mtu) => {
                connection.socket.lower_mss(mtu - packet::header_len(flow.remote) - TCP_HEADER_LEN);
                self.touch(slot);
            }
            Message::Unreachable(errno) if !connection.has_stood => self.fail(slot, errno),
            _ => {}
        }
        Some(())
    }
}
