//! The table of sockets, and the calls that make, connect and close them.
//!
//! No call waits. One that Linux would block in returns `EAGAIN` or `EINPROGRESS`. One that needs
//! the back end's word puts a question, and the caller waits for [`Sockets::take_answer`].

use std::net::IpAddr;

use libc::{
    EAFNOSUPPORT, EAGAIN, EALREADY, EBADF, ECONNABORTED, EINPROGRESS, EINVAL, EISCONN, ENOPROTOOPT,
    ENOTCONN, EOPNOTSUPP,
};

use crate::Backend;
use crate::epoll::ReadyLists;
use crate::message::{
    Address, Answer, Command, CounterMap, Family, Figures, Id, Kind, NO_SOCKET, OPTIONS,
};
use crate::socket::{Socket, State};
use crate::window::{CONNECTION_COST, Ledger, Spares};

/// An error number of the C library.
pub type Errno = i32;

/// Every socket of a program.
pub struct Sockets<B> {
    /// What carries the traffic.
    pub backend: B,
    pub(crate) table: CounterMap<Id, Socket>,
    pub(crate) next_id: Id,
    /// Each side of a [`crate::Split`] counts for itself.
    pub(crate) last_accepted: [Id; 2],
    pub(crate) inbound: Ledger,
    pub(crate) outbound: Ledger,
    pub(crate) ready: ReadyLists,
    pub(crate) spares: Spares,
    pub(crate) payload: Vec<u8>,
    pub(crate) question: Option<(Id, Command)>,
    pub(crate) answer: Option<Result<Answer, Errno>>,
    pub(crate) interfaces: Vec<(IpAddr, u32)>,
    /// Addresses without a port, to which a `bind` has worked.
    pub(crate) sources: Vec<Address>,
}

impl<B: Backend> Sockets<B> {
    /// An empty table.
    pub fn new(backend: B) -> Self {
        Self {
            backend,
            table: CounterMap::default(),
            next_id: 1,
            last_accepted: [NO_SOCKET; 2],
            inbound: Ledger::default(),
            outbound: Ledger::default(),
            ready: ReadyLists::default(),
            spares: Spares::default(),
            payload: Vec::new(),
            question: None,
            answer: None,
            interfaces: Vec::new(),
            sources: Vec::new(),
        }
    }

    pub(crate) fn get(&mut self, id: Id) -> Result<&mut Socket, Errno> {
        self.table.get_mut(&id).ok_or(EBADF)
    }

    /// `socket`.
    pub fn open(&mut self, family: Family, kind: Kind) -> Id {
        let id = self.next_id;
        self.next_id += 2;
        self.table.insert(id, Socket::new(family, kind));
        self.backend.submit(id, &Command::Open(family, kind), &[]);
        id
    }

    /// `close`. What was sent is still delivered.
    pub fn close(&mut self, id: Id) {
        let Some(socket) = self.remove(id) else { return };
        self.backend.submit(id, &Command::Close { consumed: socket.consumed }, &[]);
        for connection in socket.connections {
            self.remove(connection);
            self.backend.submit(connection, &Command::Reject, &[]);
        }
    }

    fn remove(&mut self, id: Id) -> Option<Socket> {
        let mut socket = self.table.remove(&id)?;
        self.inbound.clear(&mut socket.inbound);
        self.outbound.clear(&mut socket.outbound);
        Some(socket)
    }

    /// Puts a question. There must be no other open.
    pub fn ask(&mut self, id: Id, question: Command) -> Result<(), Errno> {
        if question != Command::Interfaces {
            let socket = self.get(id)?;
            match &question {
                // A listener on a path would be a door into the enclave, such as a control socket.
                Command::Bind(_) | Command::Listen(_) if socket.family == Family::Unix => {
                    return Err(EOPNOTSUPP);
                }
                Command::Bind(address) | Command::Associate(address)
                    if !address.fits(socket.family) =>
                {
                    return Err(EAFNOSUPPORT);
                }
                Command::Listen(_) if socket.kind == Kind::Datagram => return Err(EOPNOTSUPP),
                Command::Listen(_)
                    if !matches!(socket.state, State::Unconnected | State::Listening) =>
                {
                    return Err(EINVAL);
                }
                Command::GetOption(option) if !OPTIONS.contains(option) => return Err(ENOPROTOOPT),
                _ => {}
            }
        }
        self.backend.submit(id, &question, &[]);
        self.question = Some((id, question));
        Ok(())
    }

    /// The answer to the question, once it has come.
    pub fn take_answer(&mut self) -> Option<Result<Answer, Errno>> {
        self.answer.take()
    }

    /// The addresses and interface flags that came with the answer to [`Command::Interfaces`].
    pub fn take_interfaces(&mut self) -> Vec<(IpAddr, u32)> {
        std::mem::take(&mut self.interfaces)
    }

    /// `bind` without a question, as an exit needs it for each stream. `false` if it takes one.
    pub fn bind_source(&mut self, id: Id, address: &Address) -> Result<bool, Errno> {
        let is_known = self.sources.contains(address);
        let socket = self.get(id)?;
        let is_fresh =
            std::mem::take(&mut socket.defers_port) && socket.state == State::Unconnected;
        let is_sent = is_known && is_fresh && socket.is_tcp() && address.fits(socket.family);
        if is_sent {
            self.backend.submit(id, &Command::Source(address.clone()), &[]);
        }
        Ok(is_sent)
    }

    /// `connect`. `Ok` means that it has put a question.
    pub fn connect(&mut self, id: Id, address: Address) -> Result<(), Errno> {
        let socket = self.get(id)?;
        match (socket.kind, socket.state) {
            (Kind::Stream, State::Connecting) => Err(EALREADY),
            (Kind::Stream, State::Connected | State::Listening) => Err(EISCONN),
            (Kind::Stream, State::Failed) => Err(socket.error.take().unwrap_or(ECONNABORTED)),
            _ if !socket.is_tcp() => self.ask(id, Command::Associate(address)),
            _ if !address.fits(socket.family) => Err(EAFNOSUPPORT),
            _ => {
                socket.state = State::Connecting;
                socket.local = None;
                socket.peer = Some(address.clone());
                self.backend.submit(id, &Command::Connect(address), &[]);
                Err(EINPROGRESS)
            }
        }
    }

    /// Whether this is a listener with nothing to accept.
    pub fn is_idle_listener(&self, id: Id) -> bool {
        self.table.get(&id).is_some_and(|s| s.state == State::Listening && s.connections.is_empty())
    }

    /// `accept`.
    pub fn accept(&mut self, id: Id) -> Result<(Id, Address), Errno> {
        let listener = self.get(id)?;
        if listener.state != State::Listening {
            return Err(if listener.kind == Kind::Stream { EINVAL } else { EOPNOTSUPP });
        }
        let connection = listener.connections.pop_front().ok_or(EAGAIN)?;
        self.consume(id, CONNECTION_COST)?;
        Ok((connection, self.get(connection)?.peer.clone().ok_or(ECONNABORTED)?))
    }

    /// `shutdown`, for connected streams.
    #[cfg(feature = "shutdown")]
    pub fn shutdown(&mut self, id: Id, read: bool, write: bool) -> Result<(), Errno> {
        let socket = self.get(id)?;
        if socket.kind != Kind::Stream || socket.state != State::Connected || socket.is_over() {
            return Err(ENOTCONN);
        }
        socket.read_shut |= read;
        if write && !std::mem::replace(&mut socket.write_shut, true) {
            self.backend.submit(id, &Command::Shutdown, &[]);
        }
        self.announce(id);
        Ok(())
    }

    /// `setsockopt`. It does not wait to hear whether the back end takes the value.
    pub fn set_option(&mut self, id: Id, option: (i32, i32), value: i32) -> Result<(), Errno> {
        if !OPTIONS.contains(&option) {
            return Err(ENOPROTOOPT);
        }
        if option == (libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT) {
            self.get(id)?.defers_port = value != 0;
        }
        self.backend.submit(id, &Command::SetOption(option, value), &[]);
        Ok(())
    }

    /// `getsockopt`, for the options that need no question.
    pub fn own_option(&mut self, id: Id, option: (i32, i32)) -> Option<i32> {
        let socket = self.get(id).ok().filter(|_| option.0 == libc::SOL_SOCKET)?;
        Some(match (option.1, socket.kind, socket.family) {
            (libc::SO_ERROR, ..) => socket.error.take().unwrap_or(0),
            (libc::SO_ACCEPTCONN, ..) => (socket.state == State::Listening).into(),
            (libc::SO_TYPE, Kind::Stream, _) => libc::SOCK_STREAM,
            (libc::SO_TYPE, Kind::Datagram, _) => libc::SOCK_DGRAM,
            (libc::SO_DOMAIN, _, Family::V4) => libc::AF_INET,
            (libc::SO_DOMAIN, _, Family::V6) => libc::AF_INET6,
            (libc::SO_DOMAIN, _, Family::Unix) => libc::AF_UNIX,
            (libc::SO_PROTOCOL, _, Family::Unix) => 0,
            (libc::SO_PROTOCOL, Kind::Stream, _) => libc::IPPROTO_TCP,
            (libc::SO_PROTOCOL, Kind::Datagram, _) => libc::IPPROTO_UDP,
            _ => return None,
        })
    }

    /// The last figures of a TCP connection, with what is on its way to the back end counted as
    /// not sent. With `renew`, asks for newer ones for the next call.
    pub fn figures(&mut self, id: Id, renew: bool) -> Result<Figures, Errno> {
        let socket = self.get(id)?;
        if !socket.is_tcp() {
            return Err(EOPNOTSUPP);
        }
        let notsent = socket.figures.notsent + socket.outbound.outstanding() as u32;
        let figures = Figures { notsent, ..socket.figures };
        if renew && !std::mem::replace(&mut socket.measuring, true) {
            self.backend.submit(id, &Command::Measure, &[]);
        }
        Ok(figures)
    }

    /// The state that `TCP_INFO` names, as Linux numbers them. A web server asks it to tell a
    /// client that has only finished sending from one that is gone.
    pub fn tcp_state(&mut self, id: Id) -> Result<u8, Errno> {
        const ESTABLISHED: u8 = 1;
        const SYN_SENT: u8 = 2;
        const FIN_WAIT2: u8 = 5;
        const CLOSE: u8 = 7;
        const CLOSE_WAIT: u8 = 8;
        const LISTEN: u8 = 10;
        let socket = self.get(id)?;
        Ok(match (socket.state, socket.ended, socket.write_shut) {
            (State::Listening, ..) => LISTEN,
            (State::Connecting, ..) => SYN_SENT,
            (State::Connected, false, false) => ESTABLISHED,
            (State::Connected, true, false) => CLOSE_WAIT,
            (State::Connected, false, true) => FIN_WAIT2,
            _ => CLOSE,
        })
    }

    /// `getsockname`, where that needs no question.
    pub fn local_address(&mut self, id: Id) -> Option<Address> {
        self.get(id).ok()?.local.clone()
    }

    /// `getpeername`.
    pub fn peer_address(&mut self, id: Id) -> Result<Address, Errno> {
        let socket = self.get(id)?;
        let is_connected = socket.state == State::Connected && !socket.is_over();
        socket.peer.clone().filter(|_| is_connected).ok_or(ENOTCONN)
    }

    /// The socket's `O_NONBLOCK`, which only the caller heeds.
    pub fn nonblocking(&mut self, id: Id) -> Result<&mut bool, Errno> {
        Ok(&mut self.get(id)?.nonblocking)
    }

    /// The bits that `poll` reports.
    pub fn readiness(&self, id: Id) -> u32 {
        self.table.get(&id).map_or(libc::POLLNVAL as u32, |s| s.readiness(&self.outbound))
    }

    /// Whether an acknowledgement may make a socket writable.
    pub fn awaits_room(&self) -> bool {
        self.outbound.is_tight()
    }
}
