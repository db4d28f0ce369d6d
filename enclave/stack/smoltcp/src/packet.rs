//! IP packets, and the TCP segments in them.
//!
//! Fragments and IPv6 extension headers are dropped, so there is nothing to reassemble or walk.
//! IPv4 options are skipped. What we send has "don't fragment" set and no counter in its ID field.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, SocketAddr};

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IPV4_HEADER_LEN, IPV6_HEADER_LEN, IpProtocol, IpRepr, Ipv4Packet, Ipv4Repr, Ipv6Packet,
    Ipv6Repr, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber,
};

const HOP_LIMIT: u8 = 64;

/// The two ends of a connection or a datagram, which are of one family.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Flow {
    pub local: IpAddr,
    pub remote: IpAddr,
    pub local_port: u16,
    pub remote_port: u16,
}

impl Hash for Flow {
    /// The family decides the local address.
    fn hash<H: Hasher>(&self, state: &mut H) {
        let ports = u32::from(self.local_port) << 16 | u32::from(self.remote_port);
        match self.remote {
            IpAddr::V4(ip) => state.write_u64(u64::from(ip.to_bits()) << 32 | u64::from(ports)),
            IpAddr::V6(ip) => (ip.to_bits(), ports).hash(state),
        }
    }
}

impl Flow {
    pub fn ours(&self) -> SocketAddr {
        SocketAddr::new(self.local, self.local_port)
    }

    pub fn theirs(&self) -> SocketAddr {
        SocketAddr::new(self.remote, self.remote_port)
    }

    /// The IP header of `segment` on its way to us.
    pub fn inbound(&self, segment: &TcpRepr) -> IpRepr {
        header(self.remote, self.local, IpProtocol::Tcp, segment.buffer_len())
    }

    /// The IP header of `segment` on its way from us.
    pub fn outbound(&self, segment: &TcpRepr) -> IpRepr {
        header(self.local, self.remote, IpProtocol::Tcp, segment.buffer_len())
    }

    /// A segment from us without window, options or data.
    pub fn segment(
        &self,
        control: TcpControl,
        seq_number: TcpSeqNumber,
        ack_number: TcpSeqNumber,
    ) -> TcpRepr<'static> {
        TcpRepr {
            src_port: self.local_port,
            dst_port: self.remote_port,
            control,
            seq_number,
            ack_number: Some(ack_number),
            window_len: 0,
            window_scale: None,
            max_seg_size: None,
            sack_permitted: false,
            sack_ranges: [None; 3],
            timestamp: None,
            payload: &[],
        }
    }
}

/// An IP packet with a sound header.
pub struct Packet<'a> {
    pub from: IpAddr,
    pub to: IpAddr,
    pub protocol: IpProtocol,
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        if bytes.first()? >> 4 == 4 {
            let packet = Ipv4Packet::new_unchecked(bytes);
            Ipv4Repr::parse(&packet, &ChecksumCapabilities::default()).ok()?;
            Self::parse_start(&bytes[..packet.total_len().into()])
        } else {
            let packet = Ipv6Packet::new_unchecked(bytes);
            Ipv6Repr::parse(&packet).ok()?;
            Self::parse_start(&bytes[..packet.total_len()])
        }
    }

    /// Reads the start of a packet, such as an ICMP error quotes, and checks no length or sum.
    pub fn parse_start(bytes: &'a [u8]) -> Option<Self> {
        match bytes.first()? >> 4 {
            4 => {
                let header = Ipv4Packet::new_unchecked(bytes.get(..IPV4_HEADER_LEN)?);
                let len = Some(header.header_len().into()).filter(|len| *len >= IPV4_HEADER_LEN)?;
                let (from, to) = (header.src_addr().into(), header.dst_addr().into());
                Some(Self { from, to, protocol: header.next_header(), payload: bytes.get(len..)? })
            }
            6 => {
                let (header, payload) = bytes.split_at_checked(IPV6_HEADER_LEN)?;
                let header = Ipv6Packet::new_unchecked(header);
                let (from, to) = (header.src_addr().into(), header.dst_addr().into());
                Some(Self { from, to, protocol: header.next_header(), payload })
            }
            _ => None,
        }
    }

    /// The TCP segment in a packet that came to us.
    pub fn segment(&self) -> Option<(Flow, TcpRepr<'a>)> {
        let (packet, sums) = (TcpPacket::new_unchecked(self.payload), Default::default());
        let segment = TcpRepr::parse(&packet, &self.from.into(), &self.to.into(), &sums).ok()?;
        let (local_port, remote_port) = (segment.dst_port, segment.src_port);
        Some((Flow { local: self.to, remote: self.from, local_port, remote_port }, segment))
    }
}

pub fn header_len(address: IpAddr) -> usize {
    if address.is_ipv4() { IPV4_HEADER_LEN } else { IPV6_HEADER_LEN }
}

/// The addresses must be of one family.
pub fn header(from: IpAddr, to: IpAddr, protocol: IpProtocol, payload_len: usize) -> IpRepr {
    IpRepr::new(from.into(), to.into(), protocol, payload_len, HOP_LIMIT)
}

/// Writes an IP header, and returns the room for its payload.
pub fn write_header<'b>(buffer: &'b mut [u8], header: &IpRepr) -> &'b mut [u8] {
    header.emit(&mut *buffer, &ChecksumCapabilities::default());
    &mut buffer[header.header_len()..header.buffer_len()]
}

/// Writes a segment as the payload of `header`.
pub fn write_segment(payload: &mut [u8], header: &IpRepr, segment: &TcpRepr) {
    let (from, to) = (header.src_addr(), header.dst_addr());
    segment.emit(&mut TcpPacket::new_unchecked(payload), &from, &to, &Default::default());
}
