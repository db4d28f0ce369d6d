//! A program on a stack.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tunic_sockets_core::message::{Answer, Family, Kind};
use tunic_sockets_core::{Address, Command, Errno, Id, Sockets};
use tunic_stack_core::Stack;
use tunic_stack_core::stack::{Counters, Settings};
use tunic_stack_smoltcp::Smoltcp;

pub const MTU: usize = 1420;

pub fn v4(number: u8) -> IpAddr {
    Ipv4Addr::new(192, 0, 2, number).into()
}

pub fn v6(number: u8) -> IpAddr {
    Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, number.into()).into()
}

pub struct Host {
    pub sockets: Sockets<Smoltcp>,
    pub now: Duration,
}

impl Host {
    /// Its addresses are `v4(number)` and `v6(number)`.
    pub fn new(number: u8, seed: u8) -> Self {
        let (IpAddr::V4(ipv4), IpAddr::V6(ipv6)) = (v4(number), v6(number)) else { unreachable!() };
        let settings =
            Settings { ipv4: Some(ipv4), ipv6: Some(ipv6), mtu: MTU as u16, seed: [seed; 32] };
        Self { sockets: Sockets::new(Smoltcp::new(&settings)), now: Duration::ZERO }
    }

    pub fn counters(&self) -> Counters {
        self.sockets.backend.counters()
    }

    pub fn advance(&mut self, now: Duration) {
        self.now = now;
        self.sockets.backend.advance(now);
    }

    /// Fails on any event that the sockets would not take from a back end.
    pub fn pump(&mut self) {
        self.sockets.pump().unwrap();
        assert!(!self.sockets.backend.has_events());
    }

    /// All that it has to send.
    pub fn output(&mut self) -> Vec<Vec<u8>> {
        self.pump();
        let mut buffer = [0; MTU];
        let next = || self.sockets.backend.output(&mut buffer).map(|len| buffer[..len].to_vec());
        let packets = std::iter::from_fn(next).collect();
        self.pump();
        packets
    }

    /// Lets time pass, timer by timer, and returns what is sent.
    pub fn wait(&mut self, time: Duration) -> Vec<Vec<u8>> {
        let (end, mut packets) = (self.now + time, self.output());
        while self.now < end {
            self.advance(self.sockets.backend.deadline().unwrap_or(end).min(end));
            packets.extend(self.output());
        }
        packets
    }

    pub fn ask(&mut self, id: Id, question: Command) -> Result<Answer, Errno> {
        self.sockets.ask(id, question)?;
        self.pump();
        self.sockets.take_answer().unwrap()
    }

    pub fn open(&mut self, like: IpAddr, kind: Kind) -> Id {
        self.sockets.open(if like.is_ipv4() { Family::V4 } else { Family::V6 }, kind)
    }

    pub fn bind(&mut self, address: SocketAddr, kind: Kind) -> Result<Id, Errno> {
        let id = self.open(address.ip(), kind);
        self.ask(id, Command::Bind(Address::Ip(address))).map(|_| id)
    }

    pub fn listen(&mut self, address: SocketAddr, backlog: i32) -> Id {
        let id = self.bind(address, Kind::Stream).unwrap();
        self.ask(id, Command::Listen(backlog)).unwrap();
        id
    }

    pub fn connect(&mut self, to: SocketAddr) -> Id {
        let id = self.open(to.ip(), Kind::Stream);
        assert_eq!(self.sockets.connect(id, Address::Ip(to)), Err(libc::EINPROGRESS));
        id
    }

    /// All that has come; nothing at the stream's end.
    pub fn read(&mut self, id: Id) -> Result<Vec<u8>, Errno> {
        self.pump();
        let mut bytes = vec![0; self.sockets.available(id)?.max(1)];
        let len = self.sockets.receive(id, &mut bytes, false)?.len;
        bytes.truncate(len);
        Ok(bytes)
    }

    /// `SO_ERROR`.
    pub fn error(&mut self, id: Id) -> Errno {
        self.pump();
        self.sockets.own_option(id, (libc::SOL_SOCKET, libc::SO_ERROR)).unwrap()
    }
}
