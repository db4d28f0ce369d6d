//! The [`Stack`]: TCP over IPv4 goes to mTCP, and all else to the default stack.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::mem;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use siphasher::sip::SipHasher13;
use siphasher::sip128::SipHasher13 as WideSipHasher13;
use tunic_sockets_core::message::{CounterMap, Family, Kind};
use tunic_sockets_core::window::{CONNECTION_COST, Ledger, Window};
use tunic_sockets_core::{Address, Backend, Command, Event, Fault, Id};
use tunic_stack_core::Stack;
use tunic_stack_core::stack::{Counters, MTUS, Settings};
use tunic_stack_smoltcp::Smoltcp;

use crate::connection::Connection;
use crate::engine::{Engine, Handle, Listener};
use crate::screen::{is_tcp, screen};

/// How long a closed socket's peer may take nothing of what is left to send.
const LINGER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub enum Duty {
    #[default]
    Unconnected,
    Listening(Listener),
    Connected(Connection),
}

/// A TCP socket over IPv4.
#[derive(Default)]
pub struct Socket {
    pub duty: Duty,
    pub local: Option<SocketAddrV4>,
    /// The port that it has in [`Mtcp::bound_ports`].
    pub bound_port: Option<u16>,
    /// Options are remembered, and change nothing.
    pub options: Vec<((i32, i32), i32)>,
    pub inbound: Window,
    /// The program has closed it, and it is reset at this time unless its peer takes more.
    lingers_until: Option<Duration>,
    is_ready: bool,
}

pub struct Mtcp {
    pub engine: Engine,
    /// It has no IPv6 address and sees no TCP packet, so it accepts no connection.
    others: Smoltcp,
    pub address: Ipv4Addr,
    pub sockets: CounterMap<Id, Socket>,
    /// Whose each of mTCP's sockets is, or last was.
    pub owners: CounterMap<Handle, Id>,
    pub bound_ports: HashSet<u16>,
    pub inbound: Ledger,
    /// Events that commands have caused.
    pub replies: VecDeque<(Id, Event)>,
    /// Sockets that may have an event.
    ready: VecDeque<Id>,
    lingering: BTreeSet<(Duration, Id)>,
    last_accepted: Id,
    port_key: [u8; 16],
    ports_drawn: u64,
    now: Duration,
    refused_packets: u64,
}

impl Mtcp {
    pub fn new(settings: &Settings) -> Result<Self, &'static str> {
        let (Some(address), None) = (settings.ipv4, settings.ipv6) else {
            return Err("mTCP has no IPv6: give it only an inner IPv4 address, or use smoltcp");
        };
        let master = WideSipHasher13::new_with_key(settings.seed.first_chunk().unwrap_or(&[0; 16]));
        let derive = |purpose: &[u8]| master.hash(&[purpose, &settings.seed].concat()).as_bytes();
        let mtu = settings.mtu.clamp(*MTUS.start(), *MTUS.end());
        let epoch = u128::from_le_bytes(derive(b"mTCP clock")) as u32;
        Ok(Self {
            engine: Engine::new(address, mtu, derive(b"mTCP flows"), epoch)?,
            others: Smoltcp::new(settings),
            address,
            sockets: CounterMap::default(),
            owners: CounterMap::default(),
            bound_ports: HashSet::new(),
            inbound: Ledger::default(),
            replies: VecDeque::new(),
            ready: VecDeque::new(),
            lingering: BTreeSet::new(),
            last_accepted: 0,
            port_key: derive(b"mTCP ports"),
            ports_drawn: 0,
            now: Duration::ZERO,
            refused_packets: 0,
        })
    }

    /// A port in Linux's ephemeral range that nobody can guess.
    pub fn draw_port(&mut self) -> u16 {
        self.ports_drawn += 1;
        let draw = SipHasher13::new_with_key(&self.port_key).hash(&self.ports_drawn.to_le_bytes());
        32768 + (draw % (61000 - 32768)) as u16
    }

    pub fn mark_ready(&mut self, id: Id) {
        if self.sockets.get_mut(&id).is_some_and(|s| !mem::replace(&mut s.is_ready, true)) {
            self.ready.push_back(id);
        }
    }

    /// Sends on for a socket that the program has closed, and forgets it once mTCP has it all.
    pub fn linger(&mut self, id: Id) {
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        let Duty::Connected(connection) = &mut socket.duty else { return self.remove(id) };
        let has_moved = connection.flush(&mut self.engine);
        connection.close_if_flushed(&mut self.engine);
        if connection.stream.is_none() {
            self.remove(id);
        } else if has_moved || socket.lingers_until.is_none() {
            if let Some(old) = socket.lingers_until.replace(self.now + LINGER) {
                self.lingering.remove(&(old, id));
            }
            self.lingering.insert((self.now + LINGER, id));
        }
    }

    /// Forgets a socket, and resets what mTCP still has of it.
    pub fn remove(&mut self, id: Id) {
        let Some(mut socket) = self.sockets.remove(&id) else { return };
        self.inbound.clear(&mut socket.inbound);
        if let Some(port) = socket.bound_port {
            self.bound_ports.remove(&port);
        }
        if let Some(until) = socket.lingers_until {
            self.lingering.remove(&(until, id));
        }
        match socket.duty {
            Duty::Unconnected => {}
            Duty::Listening(listener) => self.engine.close_listener(listener),
            Duty::Connected(mut connection) => connection.abort(&mut self.engine),
        }
    }

    fn next_of(&mut self, id: Id, payload: &mut Vec<u8>) -> Option<Event> {
        let socket = self.sockets.get_mut(&id)?;
        let room = self.inbound.room(&socket.inbound);
        match &mut socket.duty {
            Duty::Connected(_) if socket.lingers_until.is_some() => {
                self.linger(id);
                None
            }
            Duty::Connected(connection) => {
                let event = connection.next(&mut self.engine, room, payload)?;
                self.inbound.charge(&mut socket.inbound, payload.len());
                Some(event)
            }
            Duty::Listening(listener) if room > 0 => {
                let local = SocketAddrV4::new(self.address, socket.bound_port?);
                let (stream, peer) = self.engine.accept(listener)?;
                self.inbound.charge(&mut socket.inbound, CONNECTION_COST);
                self.last_accepted += 2;
                let (id, figures) = (self.last_accepted, self.engine.status(&stream).figures());
                self.owners.insert(stream.handle(), id);
                let duty = Duty::Connected(Connection::accepted(stream));
                self.sockets.insert(id, Socket { duty, local: Some(local), ..Socket::default() });
                self.mark_ready(id);
                let [local, peer] = [local, peer].map(|end| Address::Ip(end.into()));
                Some(Event::Accepted { id, local, peer, figures })
            }
            Duty::Listening(_) | Duty::Unconnected => None,
        }
    }

    fn ids(&self) -> Vec<Id> {
        self.sockets.keys().copied().collect()
    }
}

impl Backend for Mtcp {
    fn submit(&mut self, id: Id, command: &Command, payload: &[u8]) {
        match command {
            Command::Open(Family::V4, Kind::Stream) => {
                self.sockets.insert(id, Socket::default());
            }
            Command::Goodbye => {
                self.ids().into_iter().for_each(|id| self.close(id));
                self.others.submit(id, command, payload);
            }
            Command::Echo | Command::Interfaces => self.others.submit(id, command, payload),
            _ if self.sockets.contains_key(&id) => self.carry_out(id, command, payload),
            _ => self.others.submit(id, command, payload),
        }
    }

    fn refresh(&mut self) -> Result<(), Fault> {
        while let Some(handle) = self.engine.changed() {
            if let Some(&id) = self.owners.get(&handle) {
                self.mark_ready(id);
            }
        }
        self.others.refresh()
    }

    fn next(&mut self, payload: &mut Vec<u8>) -> Result<Option<(Id, Event)>, Fault> {
        payload.clear();
        if let Some(reply) = self.replies.pop_front() {
            return Ok(Some(reply));
        }
        while let Some(&id) = self.ready.front() {
            if let Some(event) = self.next_of(id, payload) {
                return Ok(Some((id, event)));
            }
            self.ready.pop_front();
            self.sockets.entry(id).and_modify(|socket| socket.is_ready = false);
        }
        self.others.next(payload)
    }
}

impl Stack for Mtcp {
    fn advance(&mut self, now: Duration) {
        self.now = self.now.max(now);
        self.engine.advance(self.now);
        self.others.advance(self.now);
        while let Some(&(_, id)) = self.lingering.first().filter(|first| first.0 <= self.now) {
            self.remove(id);
        }
    }

    fn input(&mut self, packet: &[u8]) {
        match screen(packet, self.address) {
            Some(packet) => self.engine.input(packet),
            None if is_tcp(packet) => self.refused_packets += 1,
            None => self.others.input(packet),
        }
    }

    fn output(&mut self, packet: &mut [u8]) -> Option<usize> {
        if let Some(len) = self.others.output(packet) {
            return Some(len);
        }
        loop {
            let len = self.engine.output(packet)?;
            // A packet that passes the screen is one to our own address.
            let Some(looped) = screen(&packet[..len], self.address) else { return Some(len) };
            self.engine.input(looped);
        }
    }

    fn deadline(&self) -> Option<Duration> {
        let tick = Duration::from_millis(self.now.as_millis() as u64);
        let timer = self.engine.timeout().map(|timeout| tick + timeout);
        let linger = self.lingering.first().map(|first| first.0);
        [timer, linger, self.others.deadline()].into_iter().flatten().min()
    }

    fn has_events(&self) -> bool {
        !self.replies.is_empty()
            || !self.ready.is_empty()
            || self.engine.has_changes()
            || self.others.has_events()
    }

    fn counters(&self) -> Counters {
        let (totals, others) = (self.engine.totals(), self.others.counters());
        Counters {
            connections: totals.connections,
            buffer_bytes: totals.buffer_bytes,
            dropped_packets: totals.dropped_packets + self.refused_packets + others.dropped_packets,
            retransmissions: totals.retransmissions,
            syn_cookies: 0,
        }
    }
}

impl Drop for Mtcp {
    fn drop(&mut self) {
        self.ids().into_iter().for_each(|id| self.remove(id));
    }
}
