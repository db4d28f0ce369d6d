//! A stack under the real socket table, which checks each of its events.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tunic_sockets_core::message::{Answer, Family, Kind};
use tunic_sockets_core::{Address, Backend, Command, Errno, Event, Fault, Id, Sockets};
use tunic_stack_core::Stack;
use tunic_stack_core::stack::{Counters, Settings};

use crate::segment::{ACK, OWN, PEER, SYN, Segment};

pub const MTU: u16 = 1420;
pub const PORT: u16 = 80;
/// An MSS of 1,012, which leaves 1,000 bytes beside the timestamps that mTCP always sends.
pub const OPTIONS: [u8; 4] = [2, 4, 3, 244];

pub struct Boxed(pub Box<dyn Stack + Send>);

impl Backend for Boxed {
    fn submit(&mut self, id: Id, command: &Command, payload: &[u8]) {
        self.0.submit(id, command, payload);
    }

    fn refresh(&mut self) -> Result<(), Fault> {
        self.0.refresh()
    }

    fn next(&mut self, payload: &mut Vec<u8>) -> Result<Option<(Id, Event)>, Fault> {
        self.0.next(payload)
    }
}

pub struct Rig {
    pub sockets: Sockets<Boxed>,
    pub now: Duration,
    /// Tests take turns at the process's one mTCP.
    _turn: Option<MutexGuard<'static, ()>>,
}

pub fn settings(address: Ipv4Addr, seed: u8) -> Settings {
    Settings { ipv4: Some(address), ipv6: None, mtu: MTU, seed: [seed; 32] }
}

pub fn at(address: Ipv4Addr, port: u16) -> Address {
    Address::Ip(SocketAddr::new(address.into(), port))
}

pub fn syn(from: u16, options: &[u8]) -> Segment {
    let (options, window) = (options.to_vec(), u16::MAX);
    Segment { from, to: PORT, seq: 7000, flags: SYN, window, options, ..Segment::default() }
}

/// The acknowledgement of mTCP's SYN, from which the peer's later segments derive.
pub fn answer_to(syn: &Segment) -> Segment {
    let (from, to, seq, ack) = (syn.to, syn.from, syn.ack, syn.seq.wrapping_add(1));
    Segment { from, to, seq, ack, flags: ACK, window: u16::MAX, ..Segment::default() }
}

impl Rig {
    pub fn seeded(seed: u8) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Self::of(tunic_stack_mtcp::start(&settings(OWN, seed)).unwrap(), Some(turn))
    }

    /// mTCP, and its listener on [`PORT`].
    pub fn listening() -> (Self, Id) {
        let mut rig = Self::seeded(1);
        let listener = rig.listen();
        (rig, listener)
    }

    /// The default stack, at the peer's address.
    pub fn peer() -> Self {
        Self::of(Box::new(tunic_stack_smoltcp::Smoltcp::new(&settings(PEER, 2))), None)
    }

    fn of(mut stack: Box<dyn Stack + Send>, turn: Option<MutexGuard<'static, ()>>) -> Self {
        stack.advance(Duration::ZERO);
        Self { sockets: Sockets::new(Boxed(stack)), now: Duration::ZERO, _turn: turn }
    }

    pub fn stack(&mut self) -> &mut dyn Stack {
        &mut *self.sockets.backend.0
    }

    pub fn counters(&mut self) -> Counters {
        self.stack().counters()
    }

    pub fn ask(&mut self, id: Id, question: Command) -> Result<Answer, Errno> {
        self.sockets.ask(id, question)?;
        self.sockets.pump().unwrap();
        self.sockets.take_answer().unwrap()
    }

    pub fn listen(&mut self) -> Id {
        let id = self.sockets.open(Family::V4, Kind::Stream);
        self.ask(id, Command::Bind(at(Ipv4Addr::UNSPECIFIED, PORT))).unwrap();
        self.ask(id, Command::Listen(128)).unwrap();
        id
    }

    pub fn connect(&mut self, address: Ipv4Addr) -> Id {
        let id = self.sockets.open(Family::V4, Kind::Stream);
        assert_eq!(self.sockets.connect(id, at(address, PORT)), Err(libc::EINPROGRESS));
        id
    }

    /// Runs until there is no event, and returns the packets that have come out.
    pub fn packets(&mut self) -> Vec<Vec<u8>> {
        let (mut packets, mut packet) = (Vec::new(), [0; MTU as usize]);
        loop {
            while let Some(len) = self.stack().output(&mut packet) {
                packets.push(packet[..len].to_vec());
            }
            if !self.stack().has_events() {
                return packets;
            }
            self.sockets.pump().unwrap();
        }
    }

    pub fn segments(&mut self) -> Vec<Segment> {
        self.packets().iter().map(|packet| Segment::parse(packet)).collect()
    }

    /// Gives mTCP a segment, and returns its replies.
    pub fn exchange(&mut self, segment: &Segment) -> Vec<Segment> {
        self.stack().input(&segment.packet());
        self.segments()
    }

    pub fn advance(&mut self, now: Duration) {
        self.now = now;
        self.stack().advance(now);
    }

    /// Lets time pass from one deadline to the next, and returns what mTCP sends meanwhile.
    pub fn wait(&mut self, millis: u64) -> Vec<Segment> {
        let end = self.now + Duration::from_millis(millis);
        let mut segments = self.segments();
        while let Some(deadline) = self.stack().deadline().filter(|deadline| *deadline <= end) {
            assert!(deadline > self.now, "its owner would spin");
            self.advance(deadline);
            segments.extend(self.segments());
        }
        self.advance(end);
        segments
    }

    /// Completes a handshake. Returns the accepted socket and the peer's last segment.
    pub fn accept(&mut self, listener: Id, syn: &Segment) -> (Id, Segment) {
        let replies = self.exchange(syn);
        let peer = answer_to(replies.iter().find(|reply| reply.to == syn.from).unwrap());
        self.exchange(&peer);
        (self.sockets.accept(listener).unwrap().0, peer)
    }

    /// mTCP with one accepted connection.
    pub fn connected() -> (Self, Id, Segment) {
        let (mut rig, listener) = Self::listening();
        let (id, peer) = rig.accept(listener, &syn(1000, &OPTIONS));
        (rig, id, peer)
    }

    pub fn send(&mut self, id: Id, len: usize) -> Vec<Segment> {
        assert_eq!(self.sockets.send(id, &vec![b'x'; len], None), Ok(len));
        self.segments()
    }

    pub fn receive(&mut self, id: Id) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; 1 << 20];
        let len = self.sockets.receive(id, &mut bytes, false)?.len;
        Ok(bytes[..len].to_vec())
    }
}
