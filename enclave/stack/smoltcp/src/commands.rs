//! The program's sockets, and its commands to them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use libc::{EADDRINUSE, EADDRNOTAVAIL, EAFNOSUPPORT, EINVAL, IFF_POINTOPOINT, IFF_RUNNING, IFF_UP};
use tunic_sockets_core::message::{Answer, Family, Kind};
use tunic_sockets_core::window::DATAGRAM_COST;
use tunic_sockets_core::{Address, Command, Errno, Event, Id};

use crate::Smoltcp;
use crate::connection::Connection;
use crate::limits::BACKLOG;
use crate::listen::Listener;
use crate::options::Options;
use crate::schedule::Slot;
use crate::udp::Datagrams;

/// How many random ports are tried. With nine in ten taken, one search in 700,000 fails.
pub const PORT_ATTEMPTS: usize = 128;

/// Each family and kind has ports of its own. With one address each, a port needs none.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Port {
    is_ipv4: bool,
    is_stream: bool,
    number: u16,
}

impl Port {
    pub fn of(kind: Kind, address: SocketAddr) -> Self {
        Self { is_ipv4: address.is_ipv4(), is_stream: kind == Kind::Stream, number: address.port() }
    }
}

pub enum Duty {
    Unconnected,
    Listener(Box<Listener>),
    Stream(Slot),
    Datagrams(Box<Datagrams>),
}

/// A socket that the program holds.
pub struct Endpoint {
    pub duty: Duty,
    pub options: Options,
    /// What it is bound to: at first the wildcard and port 0. An accepted one holds no port.
    bound: SocketAddr,
}

impl Endpoint {
    pub fn accepted(slot: Slot, connection: &Connection) -> Self {
        let bound = SocketAddr::new(connection.flow.local, 0);
        Self { duty: Duty::Stream(slot), options: connection.options, bound }
    }

    fn kind(&self) -> Kind {
        if matches!(self.duty, Duty::Datagrams(_)) { Kind::Datagram } else { Kind::Stream }
    }
}

fn ip(address: &Address) -> Result<SocketAddr, Errno> {
    match address {
        Address::Ip(address) => Ok(SocketAddr::new(address.ip(), address.port())),
        Address::Unix(_) => Err(EAFNOSUPPORT),
    }
}

impl Smoltcp {
    pub(crate) fn obey(&mut self, id: Id, command: &Command, payload: &[u8]) {
        match command {
            Command::Open(family, kind) => self.open(id, *family, *kind),
            Command::SetOption(name, value) => self.set_option(id, *name, *value),
            Command::Connect(to) => {
                if let Err(errno) = self.start_connecting(id, to) {
                    self.tell(id, Event::Failed(errno));
                }
            }
            Command::Send => {
                let Some(slot) = self.slot(id) else { return };
                self.connections[slot].send(payload, &mut self.memory);
                self.touch(slot);
            }
            Command::SendTo(to) => {
                let to = to.as_ref().map(ip).transpose();
                if let Err(errno) = to.and_then(|to| self.send_datagram(id, to, payload)) {
                    self.tell(id, Event::Failed(errno));
                }
                self.tell(id, Event::Sent(payload.len() + DATAGRAM_COST));
            }
            Command::Consumed(amount) => self.reopen_window(id, *amount),
            Command::Shutdown => {
                let Some(slot) = self.slot(id) else { return };
                self.connections[slot].socket.close();
                self.connections[slot].progressed = self.now;
                self.touch(slot);
            }
            Command::Measure => {
                let figures = self.slot(id).map(|slot| self.connections[slot].figures());
                self.tell(id, Event::Figures(figures.unwrap_or_default()));
            }
            Command::Close { consumed } => self.close(id, Some(*consumed)),
            Command::Reject => self.close(id, None),
            Command::Echo => self.tell(id, Event::Echo),
            Command::Goodbye => {
                let ids: Vec<Id> = self.endpoints.keys().copied().collect();
                ids.into_iter().for_each(|id| self.close(id, Some(usize::MAX)));
            }
            question => {
                let answer = self.answer(id, question);
                self.tell(id, Event::Answer(answer));
            }
        }
    }

    /// A Unix socket is never made, and so fails at its first use.
    pub(crate) fn endpoint(&mut self, id: Id) -> Result<&mut Endpoint, Errno> {
        self.endpoints.get_mut(&id).ok_or(EAFNOSUPPORT)
    }

    fn slot(&self, id: Id) -> Option<Slot> {
        match self.endpoints.get(&id)?.duty {
            Duty::Stream(slot) => Some(slot),
            _ => None,
        }
    }

    fn open(&mut self, id: Id, family: Family, kind: Kind) {
        let wildcard: IpAddr = match family {
            Family::V4 => Ipv4Addr::UNSPECIFIED.into(),
            Family::V6 => Ipv6Addr::UNSPECIFIED.into(),
            Family::Unix => return,
        };
        let duty = match kind {
            Kind::Stream => Duty::Unconnected,
            Kind::Datagram => Duty::Datagrams(Box::default()),
        };
        let bound = SocketAddr::new(wildcard, 0);
        self.endpoints.insert(id, Endpoint { duty, options: Options::default(), bound });
    }

    fn set_option(&mut self, id: Id, name: (i32, i32), value: i32) {
        let Some(endpoint) = self.endpoints.get_mut(&id) else { return };
        endpoint.options.set(name, value);
        if let Duty::Stream(slot) = endpoint.duty {
            self.connections[slot].configure(endpoint.options);
            self.touch(slot);
        }
    }

    fn answer(&mut self, id: Id, question: &Command) -> Result<Answer, Errno> {
        match question {
            Command::Interfaces => {
                let flags = (IFF_UP | IFF_RUNNING | IFF_POINTOPOINT) as u32;
                self.link.addresses().for_each(|ip| self.tell(id, Event::Interface(ip, flags)));
                return Ok(Answer::Value(0));
            }
            Command::GetOption(name) => {
                return Ok(Answer::Value(self.endpoint(id)?.options.get(*name)));
            }
            Command::Bind(address) => self.bind(id, ip(address)?)?,
            Command::Listen(backlog) => self.listen(id, *backlog)?,
            Command::Associate(peer) => self.associate(id, ip(peer)?)?,
            _ => {}
        }
        let local = match self.slot(id) {
            Some(slot) => self.connections[slot].flow.ours(),
            None => self.endpoint(id)?.bound,
        };
        Ok(Answer::Local(Address::Ip(local)))
    }

    fn bind(&mut self, id: Id, address: SocketAddr) -> Result<(), Errno> {
        let is_ours = address.ip().is_unspecified() || self.link.is_own(address.ip());
        let endpoint = self.endpoint(id)?;
        match endpoint.duty {
            _ if !is_ours => Err(EADDRNOTAVAIL),
            _ if endpoint.bound.port() != 0 => Err(EINVAL),
            Duty::Stream(_) => Err(EINVAL),
            _ if address.port() == 0 && endpoint.options.binds_no_port() => {
                endpoint.bound = address;
                Ok(())
            }
            _ => self.take_port(id, address).map(drop),
        }
    }

    /// Binds to `address`, with a random port if it has none.
    fn take_port(&mut self, id: Id, address: SocketAddr) -> Result<SocketAddr, Errno> {
        let kind = self.endpoint(id)?.kind();
        let bound = (0..PORT_ATTEMPTS)
            .map(|_| if address.port() == 0 { self.secrets.port() } else { address.port() })
            .map(|port| SocketAddr::new(address.ip(), port))
            .find(|bound| !self.ports.contains_key(&Port::of(kind, *bound)))
            .ok_or(EADDRINUSE)?;
        self.ports.insert(Port::of(kind, bound), id);
        self.endpoint(id)?.bound = bound;
        Ok(bound)
    }

    pub(crate) fn ensure_port(&mut self, id: Id) -> Result<SocketAddr, Errno> {
        let bound = self.endpoint(id)?.bound;
        if bound.port() == 0 { self.take_port(id, bound) } else { Ok(bound) }
    }

    fn listen(&mut self, id: Id, backlog: i32) -> Result<(), Errno> {
        self.ensure_port(id)?;
        let duty = &mut self.endpoint(id)?.duty;
        if let Duty::Unconnected = duty {
            *duty = Duty::Listener(Box::default());
        }
        let Duty::Listener(listener) = duty else { return Err(EINVAL) };
        listener.backlog = usize::try_from(backlog).unwrap_or(BACKLOG).min(BACKLOG);
        Ok(())
    }

    fn associate(&mut self, id: Id, peer: SocketAddr) -> Result<(), Errno> {
        let source = self.link.source_for(peer.ip())?;
        self.ensure_port(id)?;
        let endpoint = self.endpoint(id)?;
        let Duty::Datagrams(socket) = &mut endpoint.duty else { return Err(EINVAL) };
        socket.peer = Some(peer);
        endpoint.bound.set_ip(source);
        Ok(())
    }

    fn start_connecting(&mut self, id: Id, to: &Address) -> Result<(), Errno> {
        let &mut Endpoint { options, bound, .. } = self.endpoint(id)?;
        let slot = self.connect(id, options, bound.port(), ip(to)?)?;
        self.endpoint(id)?.duty = Duty::Stream(slot);
        Ok(())
    }

    fn reopen_window(&mut self, id: Id, amount: usize) {
        let Some(endpoint) = self.endpoints.get_mut(&id) else { return };
        let window = match &mut endpoint.duty {
            Duty::Unconnected => return,
            Duty::Listener(listener) => {
                self.accepting.push_back(id);
                &mut listener.window
            }
            Duty::Stream(slot) => &mut self.connections[*slot].inbound,
            Duty::Datagrams(socket) => &mut socket.window,
        };
        let is_released = self.memory.inbound.release(window, amount);
        debug_assert!(is_released, "the sockets keep the same books");
        if let Duty::Stream(slot) = endpoint.duty {
            self.touch(slot);
        }
    }

    /// Without `consumed`, a connection is reset.
    fn close(&mut self, id: Id, consumed: Option<usize>) {
        let Some(endpoint) = self.endpoints.remove(&id) else { return };
        if endpoint.bound.port() != 0 {
            self.ports.remove(&Port::of(endpoint.kind(), endpoint.bound));
        }
        match (endpoint.duty, consumed) {
            (Duty::Unconnected, _) => {}
            (Duty::Listener(mut listener), _) => {
                self.memory.inbound.clear(&mut listener.window);
                listener.queue.into_iter().for_each(|slot| self.abandon(slot));
            }
            (Duty::Stream(slot), Some(consumed)) => self.close_connection(slot, consumed),
            (Duty::Stream(slot), None) => self.abandon(slot),
            (Duty::Datagrams(mut socket), _) => self.memory.inbound.clear(&mut socket.window),
        }
    }
}
