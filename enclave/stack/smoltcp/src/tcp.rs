//! The table of connections: which one a segment belongs to, whose turn it is, and how each ends.
//!
//! A stranger who does not see a connection can guess at it. Its port and sequence numbers are
//! secret, an RST must hit the next number exactly, and a near miss or a SYN only draws a challenge
//! (RFC 5961). Challenges are limited for each connection, so their count reveals nothing of
//! another (CVE-2016-5696). There is no simultaneous open, in which a SYN that only guesses the
//! port would choose the number that an RST must hit.

use std::net::{IpAddr, SocketAddr};

use libc::{EADDRNOTAVAIL, ECONNREFUSED, ETIMEDOUT};
use smoltcp::socket::PollAt;
use smoltcp::socket::tcp::{Socket, State};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{TcpControl, TcpRepr};
use tunic_sockets_core::window::BASE;
use tunic_sockets_core::{Errno, Event, Id};

use crate::Smoltcp;
use crate::commands::PORT_ATTEMPTS;
use crate::connection::{Connection, Owner};
use crate::lifetime::Alarm;
use crate::limits::ORPHANS;
use crate::link::Cause;
use crate::options::Options;
use crate::packet::{self, Flow, Packet};
use crate::schedule::Slot;
use crate::time_wait::Handling;

/// No timer is set for sooner, so that nothing can make the stack's owner spin.
const TICK: Duration = Duration::from_millis(1);

impl Smoltcp {
    /// Starts a connection from `port`, or from a random one if that is 0.
    pub(crate) fn connect(
        &mut self,
        id: Id,
        options: Options,
        port: u16,
        to: SocketAddr,
    ) -> Result<Slot, Errno> {
        let local = self.link.source_for(to.ip())?;
        let flow = (0..PORT_ATTEMPTS)
            .map(|_| if port == 0 { self.secrets.port() } else { port })
            .map(|local_port| Flow { local, remote: to.ip(), local_port, remote_port: to.port() })
            .filter(|flow| flow.ours() != to)
            .find(|flow| !self.flows.contains_key(flow) && !self.time_wait.holds(flow))
            .ok_or(EADDRNOTAVAIL)?;
        let seq = self.secrets.initial_seq(flow, self.now);
        let mut connection = Connection::new(flow, Owner::Program(id), seq, self.now);
        connection.configure(options);
        let context = self.interface.context();
        connection.socket.connect(context, to, flow.ours()).map_err(|_| ECONNREFUSED)?;
        Ok(self.insert(connection))
    }

    pub(crate) fn insert(&mut self, connection: Connection) -> Slot {
        let flow = connection.flow;
        let slot = self.connections.insert(Box::new(connection));
        self.flows.insert(flow, slot);
        self.sending.add(slot);
        slot
    }

    pub(crate) fn receive_segment(&mut self, packet: &Packet) -> Option<()> {
        let (flow, mut segment) = packet.segment()?;
        if segment.control == TcpControl::Syn {
            let default = if flow.remote.is_ipv4() { 536 } else { 1220 };
            let offered = segment.max_seg_size.filter(|mss| *mss > 0).unwrap_or(default);
            segment.max_seg_size = Some(offered.min(self.link.mss(flow.remote)));
        }
        if let Some(&slot) = self.flows.get(&flow) {
            self.deliver(slot, &segment);
            return Some(());
        }
        match self.time_wait.judge(&flow, &segment) {
            Handling::Unknown => self.receive_stray(flow, &segment, None),
            Handling::Reopen(least) => self.receive_stray(flow, &segment, Some(least)),
            Handling::Answer(answer) => self.link.push_segment(Cause::Stranger, &flow, &answer),
            Handling::Ignore => {}
        }
        Some(())
    }

    /// Answers a segment that belongs to no connection.
    pub(crate) fn refuse(&mut self, flow: &Flow, segment: &TcpRepr) {
        if segment.control != TcpControl::Rst {
            let (_, reset) = Socket::rst_reply(&flow.inbound(segment), segment);
            self.link.push_segment(Cause::Stranger, flow, &reset);
        }
    }

    /// Gives a connection a segment of its flow.
    pub(crate) fn deliver(&mut self, slot: Slot, segment: &TcpRepr) {
        if self.connections[slot].owner == Owner::HalfOpen && self.must_wait(slot, segment) {
            return;
        }
        let connection = &mut self.connections[slot];
        if connection.socket.state() == State::SynSent && segment.ack_number.is_none() {
            return;
        }
        let context = self.interface.context();
        if let Some(reply) = connection.receive(segment, context, &mut self.memory, self.now) {
            self.link.push_segment(Cause::Stranger, &connection.flow, &reply);
        }
        match connection.owner {
            // Nobody will read it, and the peer should know.
            Owner::Orphan if connection.socket.can_recv() => self.reset(slot),
            _ if !connection.socket.is_active() => self.retire(slot),
            Owner::HalfOpen if connection.has_stood => self.enqueue(slot),
            _ => self.touch(slot),
        }
    }

    /// Notes that a connection may have something to send or to report.
    pub(crate) fn touch(&mut self, slot: Slot) {
        self.sending.add(slot);
        if self.connections[slot].has_news(&self.memory) {
            self.reporting.add(slot);
        }
    }

    pub(crate) fn next_report(&mut self, payload: &mut Vec<u8>) -> Option<(Id, Event)> {
        loop {
            let slot = self.reporting.pop()?;
            let Some(connection) = self.connections.get_mut(slot) else { continue };
            let Owner::Program(id) = connection.owner else { continue };
            if let Some(event) = connection.report(payload, &mut self.memory, self.now) {
                self.touch(slot);
                return Some((id, event));
            }
        }
    }

    /// Writes one segment of the connection whose turn it is. Returns its length and destination.
    pub(crate) fn next_segment(&mut self, buffer: &mut [u8]) -> Option<(usize, IpAddr)> {
        loop {
            let slot = self.sending.pop()?;
            let Some(connection) = self.connections.get_mut(slot) else { continue };
            if !connection.socket.is_active() {
                continue;
            }
            connection.offer_window(&self.memory);
            let (context, flight) = (self.interface.context(), connection.socket.unacknowledged());
            let mut written = None;
            let Ok(()) = connection.socket.dispatch(context, |_, _, (header, segment)| {
                packet::write_segment(packet::write_header(buffer, &header), &header, &segment);
                let is_repeat = segment.segment_len() > 0 && flight.contains(&segment.seq_number);
                self.counters.retransmissions += u64::from(is_repeat);
                written = Some((header.buffer_len(), header.dst_addr().into()));
                Ok::<(), std::convert::Infallible>(())
            });
            let next_turn = match connection.socket.poll_at(context) {
                PollAt::Now => Some(self.now),
                PollAt::Time(time) => Some(time),
                PollAt::Ingress => None,
            };
            if written.is_some() && next_turn.is_some_and(|time| time <= self.now) {
                self.sending.add(slot);
            } else {
                self.set_timer(slot, next_turn);
            }
            if written.is_some() {
                return written;
            }
        }
    }

    fn set_timer(&mut self, slot: Slot, next_turn: Option<Instant>) {
        let connection = &self.connections[slot];
        let alarm = connection.alarm(self.now).map(|(time, _)| time);
        match [next_turn, alarm, connection.gap_deadline()].into_iter().flatten().min() {
            Some(time) => self.timers.ring_by(slot, time.max(self.now + TICK)),
            None => self.timers.cancel(slot),
        }
    }

    /// Attends to a connection whose timer has rung.
    pub(crate) fn wake(&mut self, slot: Slot) {
        let connection = &mut self.connections[slot];
        if connection.gap_deadline().is_some_and(|time| time <= self.now) {
            connection.drop_gap(&mut self.memory);
        }
        match connection.alarm(self.now).filter(|(time, _)| *time <= self.now) {
            Some((_, Alarm::GiveUp)) => return self.fail(slot, ETIMEDOUT),
            Some((_, Alarm::Probe)) => connection.probe(self.now),
            None => {}
        }
        self.sending.add(slot);
    }

    /// The program has closed a connection. `consumed` is as in [`tunic_sockets_core::Command::Close`].
    pub(crate) fn close_connection(&mut self, slot: Slot, consumed: usize) {
        let connection = &mut self.connections[slot];
        let leaves_data =
            connection.inbound.outstanding() > consumed || connection.socket.can_recv();
        let is_a_burden = self.orphans >= ORPHANS
            || (self.memory.is_tight() && connection.socket.send_queue() > BASE);
        if leaves_data || is_a_burden || !connection.has_stood || !connection.socket.is_active() {
            return self.abandon(slot);
        }
        connection.socket.close();
        connection.progressed = self.now;
        self.disown(slot);
        self.touch(slot);
    }

    /// Resets and forgets a connection that the program or a listener held.
    pub(crate) fn abandon(&mut self, slot: Slot) {
        self.disown(slot);
        if self.connections[slot].socket.is_active() { self.reset(slot) } else { self.remove(slot) }
    }

    fn disown(&mut self, slot: Slot) {
        let connection = &mut self.connections[slot];
        self.memory.inbound.clear(&mut connection.inbound);
        connection.owner = Owner::Orphan;
        self.orphans += 1;
    }

    /// Ends a connection that still takes packets, and tells its owner why.
    pub(crate) fn fail(&mut self, slot: Slot, errno: Errno) {
        self.connections[slot].error = Some(errno);
        self.reset(slot);
    }

    /// Ends a connection that is in the table of flows.
    pub(crate) fn reset(&mut self, slot: Slot) {
        let Connection { socket, flow, has_stood, .. } = &mut *self.connections[slot];
        if *has_stood {
            let (seq, ack) = (socket.unacknowledged().end, socket.next_expected());
            self.link.push_segment(Cause::Program, flow, &flow.segment(TcpControl::Rst, seq, ack));
        }
        socket.abort();
        self.retire(slot);
    }

    /// Takes a connection that is over out of the table of flows. Its owner may still read it.
    fn retire(&mut self, slot: Slot) {
        let connection = &mut self.connections[slot];
        let (socket, flow) = (&mut connection.socket, connection.flow);
        if socket.state() == State::TimeWait {
            let (seq, ack) = (socket.unacknowledged().end, socket.next_expected());
            let last_ack = self.time_wait.enter(flow, seq, ack, self.now);
            self.link.push_segment(Cause::Program, &flow, &last_ack);
        }
        socket.abort();
        socket.discard_pending();
        connection.trim(&mut self.memory);
        self.flows.remove(&flow);
        self.timers.cancel(slot);
        match connection.owner {
            Owner::HalfOpen | Owner::Orphan => self.remove(slot),
            Owner::Listener | Owner::Program(_) => self.touch(slot),
        }
    }

    fn remove(&mut self, slot: Slot) {
        let mut connection = self.connections.remove(slot);
        connection.discard_received(&mut self.memory);
        self.half_open -= usize::from(connection.owner == Owner::HalfOpen);
        self.orphans -= usize::from(connection.owner == Owner::Orphan);
    }
}
