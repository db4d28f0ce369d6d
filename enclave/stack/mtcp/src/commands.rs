//! The program's commands for a TCP socket over IPv4.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use libc::{EADDRINUSE, EADDRNOTAVAIL, EAFNOSUPPORT, EBADF, EINVAL, ENETUNREACH, EOPNOTSUPP};
use tunic_sockets_core::message::Answer;
use tunic_sockets_core::{Address, Command, Errno, Event, Id};

use crate::connection::Connection;
use crate::screen::is_host;
use crate::stack::{Duty, Mtcp, Socket};

const UNBOUND: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
const BACKLOG: i32 = 4096;
/// `BUFFER_SIZE` in `c/module.h`.
const BUFFER_SIZE: i32 = 65536;
/// How many ports are drawn before none is taken to be free.
const PORT_TRIES: usize = 64;

fn ipv4(address: &Address) -> Result<SocketAddrV4, Errno> {
    match address {
        Address::Ip(SocketAddr::V4(address)) => Ok(*address),
        _ => Err(EAFNOSUPPORT),
    }
}

impl Mtcp {
    pub fn carry_out(&mut self, id: Id, command: &Command, payload: &[u8]) {
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        let status = match (command, &socket.duty) {
            (Command::Measure | Command::Close { .. }, Duty::Connected(connection)) => {
                connection.status(&self.engine)
            }
            _ => None,
        };
        match (command, &mut socket.duty) {
            (Command::Send, Duty::Connected(connection)) => {
                connection.send(&mut self.engine, payload);
                self.mark_ready(id);
            }
            (Command::Consumed(amount), _) => {
                // Only the enclave's own socket table says this, and it keeps the same books.
                let _ = self.inbound.release(&mut socket.inbound, *amount);
                self.mark_ready(id);
            }
            (Command::Shutdown, Duty::Connected(connection)) => {
                connection.is_closing = true;
                self.mark_ready(id);
            }
            (Command::Close { consumed }, Duty::Connected(_)) => {
                let is_unread = *consumed < socket.inbound.outstanding()
                    || status.is_some_and(|status| status.unread > 0);
                if is_unread { self.remove(id) } else { self.close(id) }
            }
            (Command::Close { .. } | Command::Reject, _) => self.remove(id),
            (Command::Measure, _) => {
                let figures = status.map(|status| status.figures()).unwrap_or_default();
                self.replies.push_back((id, Event::Figures(figures)));
            }
            (Command::Connect(peer), _) => {
                if let Err(errno) = self.connect(id, peer) {
                    self.replies.push_back((id, Event::Failed(errno)));
                }
            }
            (Command::SetOption(option, value), _) => {
                socket.options.retain(|(other, _)| other != option);
                socket.options.push((*option, *value));
            }
            (Command::GetOption(option), _) => {
                let value = Answer::Value(socket.option(*option));
                self.replies.push_back((id, Event::Answer(Ok(value))));
            }
            (Command::Bind(address), _) => {
                let result = ipv4(address).and_then(|address| self.bind(id, address));
                self.answer(id, result);
            }
            (Command::Listen(_), _) => {
                let result = self.listen(id);
                self.answer(id, result);
            }
            (Command::LocalAddress, _) => {
                let local = socket.local.unwrap_or(UNBOUND);
                self.answer(id, Ok(local));
            }
            (Command::Associate(_), _) => self.answer(id, Err(EOPNOTSUPP)),
            _ => {}
        }
    }

    /// Closes a socket. What it has sent is still delivered.
    pub fn close(&mut self, id: Id) {
        if let Some(Socket { duty: Duty::Connected(connection), inbound, .. }) =
            self.sockets.get_mut(&id)
        {
            connection.is_closing = true;
            self.inbound.clear(inbound);
        }
        self.linger(id);
    }

    fn answer(&mut self, id: Id, local: Result<SocketAddrV4, Errno>) {
        let answer = local.map(|local| Answer::Local(Address::Ip(local.into())));
        self.replies.push_back((id, Event::Answer(answer)));
    }

    fn socket(&mut self, id: Id) -> Result<&mut Socket, Errno> {
        self.sockets.get_mut(&id).ok_or(EBADF)
    }

    fn unbound_port(&mut self) -> Result<u16, Errno> {
        for _ in 0..PORT_TRIES {
            let port = self.draw_port();
            if !self.bound_ports.contains(&port) {
                return Ok(port);
            }
        }
        Err(EADDRINUSE)
    }

    fn bind(&mut self, id: Id, mut local: SocketAddrV4) -> Result<SocketAddrV4, Errno> {
        if self.socket(id)?.local.is_some() {
            return Err(EINVAL);
        }
        if !local.ip().is_unspecified() && *local.ip() != self.address {
            return Err(EADDRNOTAVAIL);
        }
        if local.port() == 0 {
            local.set_port(self.unbound_port()?);
        }
        if !self.bound_ports.insert(local.port()) {
            return Err(EADDRINUSE);
        }
        let socket = self.socket(id)?;
        socket.bound_port = Some(local.port());
        Ok(*socket.local.insert(local))
    }

    fn listen(&mut self, id: Id) -> Result<SocketAddrV4, Errno> {
        let local = match self.socket(id)?.local {
            Some(local) => local,
            None => self.bind(id, UNBOUND)?,
        };
        if matches!(self.socket(id)?.duty, Duty::Unconnected) {
            // mTCP resets a connection that finds its queue full, where Linux lets it try again.
            // So the program's backlog, which is only a hint, does not shorten the queue.
            let listener = self.engine.listen(local.port(), BACKLOG)?;
            self.owners.insert(listener.handle(), id);
            self.socket(id)?.duty = Duty::Listening(listener);
        }
        Ok(local)
    }

    fn connect(&mut self, id: Id, peer: &Address) -> Result<(), Errno> {
        let peer = ipv4(peer)?;
        if !is_host(*peer.ip()) {
            return Err(ENETUNREACH);
        }
        let bound_port = self.socket(id)?.bound_port;
        for _ in 0..PORT_TRIES {
            let port = bound_port.map_or_else(|| self.unbound_port(), Ok)?;
            let local = SocketAddrV4::new(self.address, port);
            let stream = match self.engine.connect(port, peer) {
                Err(EADDRNOTAVAIL) if bound_port.is_none() => continue,
                result => result?,
            };
            self.owners.insert(stream.handle(), id);
            let socket = self.socket(id)?;
            socket.local = Some(local);
            socket.duty = Duty::Connected(Connection::connecting(stream, local));
            return Ok(());
        }
        Err(EADDRNOTAVAIL)
    }
}

impl Socket {
    fn option(&self, option: (i32, i32)) -> i32 {
        match option {
            (libc::SOL_SOCKET, libc::SO_RCVBUF | libc::SO_SNDBUF) => BUFFER_SIZE,
            _ => self.options.iter().find(|set| set.0 == option).map_or(0, |set| set.1),
        }
    }
}
