//! Packets written by the test, for a host at `v4(1)` and `v6(1)`.

use std::net::{IpAddr, SocketAddr};

use smoltcp::wire::{
    Icmpv4Packet, Icmpv6Packet, IpProtocol, IpRepr, Ipv4Packet, Ipv6Packet, TcpControl, TcpPacket,
    TcpRepr, TcpSeqNumber, UdpPacket,
};
use tunic_sockets_core::Id;
use tunic_stack_core::Stack;

use crate::host::{Host, v4, v6};

pub const PORT: u16 = 443;

/// A packet around `payload`, with the checksums right wherever there is room for them.
pub fn packet(from: IpAddr, to: IpAddr, protocol: IpProtocol, payload: &[u8]) -> Vec<u8> {
    let header = IpRepr::new(from.into(), to.into(), protocol, payload.len(), 64);
    let mut bytes = [&vec![0; header.header_len()], payload].concat();
    header.emit(&mut bytes[..], &Default::default());
    let body = &mut bytes[header.header_len()..];
    match (protocol, from, to) {
        (IpProtocol::Tcp, ..) if body.len() >= 20 => {
            TcpPacket::new_unchecked(body).fill_checksum(&from.into(), &to.into());
        }
        (IpProtocol::Udp, ..) => {
            if let Ok(mut datagram) = UdpPacket::new_checked(body) {
                datagram.fill_checksum(&from.into(), &to.into());
            }
        }
        (IpProtocol::Icmp, ..) if body.len() >= 4 => {
            Icmpv4Packet::new_unchecked(body).fill_checksum();
        }
        (IpProtocol::Icmpv6, IpAddr::V6(from), IpAddr::V6(to)) if body.len() >= 4 => {
            Icmpv6Packet::new_unchecked(body).fill_checksum(&from, &to);
        }
        _ => {}
    }
    bytes
}

pub fn datagram(from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Vec<u8> {
    let header = [from.port(), to.port(), 8 + payload.len() as u16, 0].map(u16::to_be_bytes);
    packet(from.ip(), to.ip(), IpProtocol::Udp, &[header.as_flattened(), payload].concat())
}

/// A router's ICMP message about a packet that the host has sent.
pub fn complaint(about: &[u8], [kind, code]: [u8; 2], mtu: u32) -> Vec<u8> {
    let message = [&[kind, code, 0, 0], &mtu.to_be_bytes(), &about[..about.len().min(48)]].concat();
    match about[0] >> 4 {
        4 => packet(v4(254), v4(1), IpProtocol::Icmp, &message),
        _ => packet(v6(254), v6(1), IpProtocol::Icmpv6, &message),
    }
}

/// The destination and the segment, without its data, of a packet that must be sound. `None` if it
/// is not TCP.
pub fn parse(bytes: &[u8]) -> Option<(IpAddr, TcpRepr<'static>, usize)> {
    let (from, to, protocol, body): (IpAddr, IpAddr, _, _) = if bytes[0] >> 4 == 4 {
        let ip = Ipv4Packet::new_checked(bytes).unwrap();
        assert!(ip.verify_checksum());
        (ip.src_addr().into(), ip.dst_addr().into(), ip.next_header(), ip.payload())
    } else {
        let ip = Ipv6Packet::new_checked(bytes).unwrap();
        (ip.src_addr().into(), ip.dst_addr().into(), ip.next_header(), ip.payload())
    };
    (protocol == IpProtocol::Tcp).then(|| {
        let packet = TcpPacket::new_unchecked(body);
        let tcp = TcpRepr::parse(&packet, &from.into(), &to.into(), &Default::default()).unwrap();
        (to, TcpRepr { payload: &[], ..tcp }, tcp.payload.len())
    })
}

pub fn segments(packets: &[Vec<u8>]) -> Vec<TcpRepr<'static>> {
    packets.iter().map(|packet| parse(packet).unwrap().1).collect()
}

/// One end of a connection to the host.
#[derive(Clone, Copy)]
pub struct Stranger {
    pub address: SocketAddr,
    pub target: SocketAddr,
    /// Its next sequence number, and the host's.
    pub seq: TcpSeqNumber,
    pub ack: TcpSeqNumber,
}

impl Stranger {
    /// Each number has an address and port of its own.
    pub fn new(number: usize) -> Self {
        let address = (v4(100 + (number / 50_000) as u8), 1024 + (number % 50_000) as u16).into();
        let (seq, ack) = (TcpSeqNumber(i32::MAX - 1000), TcpSeqNumber(0));
        Self { address, target: (v4(1), PORT).into(), seq, ack }
    }

    /// A host with a listener, and a connection that it has accepted.
    pub fn connected() -> (Host, Id, Self) {
        let (mut host, mut stranger) = (Host::new(1, 1), Self::new(0));
        let listener = host.listen(stranger.target, 16);
        stranger.shake_hands(&mut host);
        let (id, _) = host.sockets.accept(listener).unwrap();
        (host, id, stranger)
    }

    pub fn segment<'a>(&self, control: TcpControl, payload: &'a [u8]) -> TcpRepr<'a> {
        let is_syn = control == TcpControl::Syn;
        TcpRepr {
            src_port: self.address.port(),
            dst_port: self.target.port(),
            control,
            seq_number: self.seq,
            ack_number: (!is_syn).then_some(self.ack),
            window_len: 0xffff,
            window_scale: is_syn.then_some(7),
            max_seg_size: is_syn.then_some(1460),
            sack_permitted: is_syn,
            sack_ranges: [None; 3],
            timestamp: None,
            payload,
        }
    }

    pub fn wrap(&self, segment: &TcpRepr) -> Vec<u8> {
        let (from, to) = (self.address.ip(), self.target.ip());
        let mut bytes = vec![0; segment.buffer_len()];
        let mut tcp = TcpPacket::new_unchecked(&mut bytes[..]);
        segment.emit(&mut tcp, &from.into(), &to.into(), &Default::default());
        packet(from, to, IpProtocol::Tcp, &bytes)
    }

    /// Returns what the host sends at once.
    pub fn send(&self, host: &mut Host, segment: &TcpRepr) -> Vec<TcpRepr<'static>> {
        host.sockets.backend.input(&self.wrap(segment));
        segments(&host.output())
    }

    /// Sends a segment, and moves on past it.
    pub fn say(
        &mut self,
        host: &mut Host,
        control: TcpControl,
        data: &[u8],
    ) -> Vec<TcpRepr<'static>> {
        let segment = self.segment(control, data);
        self.seq += segment.segment_len();
        self.send(host, &segment)
    }

    /// Sends a SYN, and notes the answer if there is one.
    pub fn knock(&mut self, host: &mut Host) -> Option<TcpRepr<'static>> {
        let answer = self.say(host, TcpControl::Syn, &[]).pop()?;
        self.ack = answer.seq_number + 1;
        Some(answer)
    }

    pub fn shake_hands(&mut self, host: &mut Host) {
        assert_eq!(self.knock(host).unwrap().control, TcpControl::Syn);
        assert_eq!(self.say(host, TcpControl::None, &[]), []);
    }
}
