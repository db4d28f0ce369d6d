//! secureTCP's default TCP/IP stack.
//!
//! smoltcp supplies the wire formats and the state machine of one TCP connection. This crate does
//! all that concerns more than one: finding a packet's connection, listening, timers, memory,
//! ports, UDP and ICMP. No packet, command or timer looks at a connection that it does not concern.
//!
//! Packets come from anyone on the Internet. Each file that reads them opens with what a stranger
//! can try, and the defence.

#![forbid(unsafe_code)]

mod commands;
mod connection;
mod icmp;
mod lifetime;
pub mod limits;
mod link;
mod listen;
mod memory;
mod options;
mod packet;
mod schedule;
mod secrets;
mod tcp;
mod time_wait;
mod udp;

use std::collections::VecDeque;
use std::time::Duration;

use slab::Slab;
use smoltcp::iface::{Config, Interface};
use smoltcp::phy::{Loopback, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpProtocol};
use tunic_sockets_core::message::{CounterMap, NO_SOCKET};
use tunic_sockets_core::{Backend, Command, Event, Fault, Id};
use tunic_stack_core::Stack;
use tunic_stack_core::stack::{Counters, Settings};

use crate::commands::{Endpoint, Port};
use crate::connection::Connection;
use crate::link::Link;
use crate::memory::Memory;
use crate::packet::{Flow, Packet};
use crate::schedule::{Slot, Timers, WorkList};
use crate::secrets::{KeyedMap, Secrets};
use crate::time_wait::TimeWait;

/// The stack.
pub struct Smoltcp {
    now: Instant,
    link: Link,
    /// Only its context is used, which tells a socket the time and the MTU.
    interface: Interface,
    secrets: Secrets,
    memory: Memory,
    counters: Counters,

    /// The program's sockets, and the ports that they hold.
    endpoints: CounterMap<Id, Endpoint>,
    ports: KeyedMap<Port, Id>,
    last_accepted: Id,

    connections: Slab<Box<Connection>>,
    /// The connections that still take packets.
    flows: KeyedMap<Flow, Slot>,
    time_wait: TimeWait,
    half_open: usize,
    orphans: usize,

    timers: Timers,
    /// Connections that may have a packet to send.
    sending: WorkList,
    /// The three sources of events, in their order: those made already, with their payloads;
    /// listeners that may have a connection; and connections that may have news.
    events: VecDeque<(Id, Event, Vec<u8>)>,
    accepting: VecDeque<Id>,
    reporting: WorkList,
}

impl Smoltcp {
    /// A stack without sockets. An MTU out of range counts as the nearest in range.
    pub fn new(settings: &Settings) -> Self {
        let (link, secrets) = (Link::new(settings), Secrets::new(&settings.seed));
        let config = Config::new(HardwareAddress::Ip);
        let mut interface = Interface::new(config, &mut Loopback::new(Medium::Ip), Instant::ZERO);
        interface.set_any_ip(true);
        interface.context().set_mtu(link.mtu);
        Self {
            now: Instant::ZERO,
            link,
            interface,
            memory: Memory::default(),
            counters: Counters::default(),
            endpoints: CounterMap::default(),
            ports: secrets.map(),
            last_accepted: NO_SOCKET,
            connections: Slab::new(),
            flows: secrets.map(),
            time_wait: TimeWait::new(secrets.map()),
            half_open: 0,
            orphans: 0,
            timers: Timers::default(),
            sending: WorkList::default(),
            events: VecDeque::new(),
            accepting: VecDeque::new(),
            reporting: WorkList::default(),
            secrets,
        }
    }

    /// `None` if the packet is of no use.
    fn receive(&mut self, packet: &Packet) -> Option<()> {
        match packet.protocol {
            IpProtocol::Tcp => self.receive_segment(packet),
            IpProtocol::Udp => self.receive_datagram(packet),
            IpProtocol::Icmp | IpProtocol::Icmpv6 => self.receive_icmp(packet),
            _ => None,
        }
    }

    fn tell(&mut self, id: Id, event: Event) {
        self.events.push_back((id, event, Vec::new()));
    }
}

impl Backend for Smoltcp {
    fn submit(&mut self, id: Id, command: &Command, payload: &[u8]) {
        self.obey(id, command, payload);
    }

    /// Only packets, timers and commands make events, so a batch ends by itself.
    fn refresh(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn next(&mut self, payload: &mut Vec<u8>) -> Result<Option<(Id, Event)>, Fault> {
        payload.clear();
        if let Some((id, event, bytes)) = self.events.pop_front() {
            payload.extend(bytes);
            return Ok(Some((id, event)));
        }
        Ok(self.next_accepted().or_else(|| self.next_report(payload)))
    }
}

impl Stack for Smoltcp {
    fn advance(&mut self, now: Duration) {
        // Half the range leaves room to add any timeout.
        let micros = now.as_micros().min(i64::MAX as u128 / 2) as i64;
        self.now = self.now.max(Instant::from_micros(micros));
        self.interface.context().set_now(self.now);
        self.time_wait.expire(self.now);
        while let Some(slot) = self.timers.pop_due(self.now) {
            self.wake(slot);
        }
    }

    fn input(&mut self, bytes: &[u8]) {
        let packet = Packet::parse(bytes).filter(|packet| self.link.admits(packet));
        if packet.and_then(|packet| self.receive(&packet)).is_none() {
            self.counters.dropped_packets += 1;
        }
    }

    fn output(&mut self, buffer: &mut [u8]) -> Option<usize> {
        loop {
            let (len, to) = self.link.pop(buffer).or_else(|| self.next_segment(buffer))?;
            if !self.link.is_own(to) {
                return Some(len);
            }
            Packet::parse(&buffer[..len]).and_then(|packet| self.receive(&packet));
        }
    }

    fn deadline(&self) -> Option<Duration> {
        self.timers.first().map(|at| Duration::from_micros(at.total_micros() as u64))
    }

    fn has_events(&self) -> bool {
        !(self.events.is_empty() && self.accepting.is_empty() && self.reporting.is_empty())
    }

    fn counters(&self) -> Counters {
        Counters {
            connections: self.connections.len() as u64,
            buffer_bytes: self.memory.lent() as u64,
            ..self.counters
        }
    }
}
