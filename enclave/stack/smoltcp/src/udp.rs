//! UDP, for an exit's resolver.
//!
//! A stranger who wants to forge a DNS answer has to guess a random port. A datagram to a closed
//! port draws no ICMP error, so the open ones cannot be found by trying (CVE-2020-25705). What a
//! socket's window has no room for is dropped.

use std::net::SocketAddr;

use libc::{EDESTADDRREQ, EINVAL, EMSGSIZE};
use smoltcp::wire::{IpProtocol, UDP_HEADER_LEN, UdpPacket, UdpRepr};
use tunic_sockets_core::message::Kind;
use tunic_sockets_core::window::{DATAGRAM_COST, Window};
use tunic_sockets_core::{Address, Errno, Event, Id};

use crate::Smoltcp;
use crate::commands::{Duty, Port};
use crate::link::Cause;
use crate::packet::{self, Flow, Packet};

#[derive(Default)]
pub struct Datagrams {
    /// The only address that it hears, once it is connected.
    pub peer: Option<SocketAddr>,
    pub window: Window,
}

impl Smoltcp {
    pub(crate) fn send_datagram(
        &mut self,
        id: Id,
        to: Option<SocketAddr>,
        payload: &[u8],
    ) -> Result<(), Errno> {
        let src_port = self.ensure_port(id)?.port();
        let Duty::Datagrams(socket) = &self.endpoint(id)?.duty else { return Err(EINVAL) };
        let to = to.or(socket.peer).ok_or(EDESTADDRREQ)?;
        let from = self.link.source_for(to.ip())?;
        let header = packet::header(from, to.ip(), IpProtocol::Udp, UDP_HEADER_LEN + payload.len());
        match to.port() {
            0 => return Err(EINVAL),
            _ if header.buffer_len() > self.link.mtu => return Err(EMSGSIZE),
            _ => {}
        }
        self.link.push(Cause::Program, &header, |bytes| {
            UdpRepr { src_port, dst_port: to.port() }.emit(
                &mut UdpPacket::new_unchecked(bytes),
                &header.src_addr(),
                &header.dst_addr(),
                payload.len(),
                |room| room.copy_from_slice(payload),
                &Default::default(),
            );
        });
        Ok(())
    }

    pub(crate) fn receive_datagram(&mut self, packet: &Packet) -> Option<()> {
        let datagram = UdpPacket::new_checked(packet.payload).ok()?;
        let (from, to) = (packet.from.into(), packet.to.into());
        let ports = UdpRepr::parse(&datagram, &from, &to, &Default::default()).ok()?;
        // Only IPv4 may go without a checksum.
        (packet.from.is_ipv4() || datagram.checksum() != 0).then_some(())?;
        let from = SocketAddr::new(packet.from, ports.src_port);
        let id = *self.ports.get(&Port::of(Kind::Datagram, (packet.to, ports.dst_port).into()))?;
        let Duty::Datagrams(socket) = &mut self.endpoints.get_mut(&id)?.duty else { return None };
        let is_wanted = socket.peer.is_none_or(|peer| peer == from);
        (is_wanted && self.memory.inbound.room(&socket.window) > 0).then_some(())?;
        self.memory.inbound.charge(&mut socket.window, datagram.payload().len() + DATAGRAM_COST);
        self.events.push_back((id, Event::Datagram(Address::Ip(from)), datagram.payload().into()));
        Some(())
    }

    /// Reports that a datagram did not arrive. As in Linux, only a connected socket hears of it.
    pub(crate) fn fail_datagram(&mut self, flow: &Flow, errno: Errno) -> Option<()> {
        let id = *self.ports.get(&Port::of(Kind::Datagram, flow.ours()))?;
        let Duty::Datagrams(socket) = &self.endpoints.get(&id)?.duty else { return None };
        (socket.peer == Some(flow.theirs())).then(|| self.tell(id, Event::Failed(errno)))
    }
}
