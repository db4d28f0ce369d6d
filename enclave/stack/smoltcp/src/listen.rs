//! From a stranger's SYN to the program's `accept`.
//!
//! A stranger can:
//! - Send SYNs from false addresses. Only so many are remembered, for a short time. The others get
//!   a SYN cookie, with which a real client connects as well.
//! - Fill that table to one below its bound, forge a SYN, and see from the next answer whether it
//!   took a place or met a connection. The bound is drawn anew for each SYN, so one answer tells
//!   little. Very many still do.
//! - Guess at cookies. None is honoured unless the listener has just had to give some out.
//! - Connect faster than the program accepts. A full backlog ignores handshakes, as in Linux, so
//!   that clients try again.

use std::collections::VecDeque;

use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};
use tunic_sockets_core::message::Kind;
use tunic_sockets_core::window::{CONNECTION_COST, Ledger, Window};
use tunic_sockets_core::{Address, Event, Id};

use crate::Smoltcp;
use crate::commands::{Duty, Endpoint, Port};
use crate::connection::{Connection, Owner, Told};
use crate::limits::{BUFFER, HALF_OPEN};
use crate::link::Cause;
use crate::packet::Flow;
use crate::schedule::Slot;
use crate::secrets::COOKIE_LIFETIME;

/// The scale that smoltcp chooses for our largest window.
const WINDOW_SCALE: u8 = BUFFER.ilog2() as u8 - 15;
/// A cookie keeps no time. This round trip leads to the first timeout of RFC 6298, one second.
const UNKNOWN_ROUND_TRIP: Duration = Duration::from_millis(333);

#[derive(Default)]
pub struct Listener {
    pub backlog: usize,
    /// Connections that stand, and that the sockets have had no room for yet.
    pub queue: VecDeque<Slot>,
    pub window: Window,
    last_cookie: Option<Instant>,
}

impl Listener {
    fn is_full(&self, inbound: &Ledger) -> bool {
        self.queue.len() > self.backlog + inbound.room(&self.window) / CONNECTION_COST
    }
}

impl Smoltcp {
    fn listener(&self, flow: &Flow) -> Option<(Id, &Listener)> {
        let id = *self.ports.get(&Port::of(Kind::Stream, flow.ours()))?;
        match &self.endpoints.get(&id)?.duty {
            Duty::Listener(listener) => Some((id, listener)),
            _ => None,
        }
    }

    fn listener_mut(&mut self, id: Id) -> Option<&mut Listener> {
        match &mut self.endpoints.get_mut(&id)?.duty {
            Duty::Listener(listener) => Some(listener),
            _ => None,
        }
    }

    /// Takes a segment of no connection. A new one must not start before `least`.
    pub(crate) fn receive_stray(
        &mut self,
        flow: Flow,
        segment: &TcpRepr,
        least: Option<TcpSeqNumber>,
    ) {
        let Some((id, listener)) = self.listener(&flow) else { return self.refuse(&flow, segment) };
        let is_full = listener.is_full(&self.memory.inbound);
        let takes_cookies = listener.last_cookie.is_some_and(|at| self.now < at + COOKIE_LIFETIME);
        match (segment.control, segment.ack_number) {
            (TcpControl::Syn, None) if is_full => {}
            (TcpControl::Syn, None) => {
                if self.half_open >= HALF_OPEN - self.secrets.below(HALF_OPEN / 2) {
                    self.send_cookie(id, flow, segment);
                } else {
                    let seq = self.secrets.initial_seq(flow, self.now);
                    self.begin(id, flow, segment, least.map_or(seq, |least| seq.max(least)));
                }
            }
            (TcpControl::Rst, _) | (_, None) => {}
            (control, Some(_)) if control != TcpControl::Syn && takes_cookies => {
                match self.secrets.redeem(flow, segment, self.now) {
                    Some(_) if is_full => {}
                    Some((cookie, syn)) => self.replay_handshake(id, flow, (cookie, syn), segment),
                    None => self.refuse(&flow, segment),
                }
            }
            _ => self.refuse(&flow, segment),
        }
    }

    fn begin(&mut self, id: Id, flow: Flow, syn: &TcpRepr, seq: TcpSeqNumber) -> Option<Slot> {
        let mut connection = Connection::new(flow, Owner::HalfOpen, seq, self.now);
        connection.configure(self.endpoints.get(&id)?.options);
        connection.socket.listen(flow.ours()).ok()?;
        connection.receive(syn, self.interface.context(), &mut self.memory, self.now);
        self.half_open += 1;
        Some(self.insert(connection))
    }

    fn send_cookie(&mut self, id: Id, flow: Flow, syn: &TcpRepr) -> Option<()> {
        let (cookie, syn) = self.secrets.cookie(flow, syn, self.now)?;
        let answer = TcpRepr {
            window_len: self.endpoints.get(&id)?.options.receive_buffer().min(0xffff) as u16,
            window_scale: syn.window_scale.map(|_| WINDOW_SCALE),
            max_seg_size: Some(self.link.mss(flow.remote)),
            sack_permitted: syn.sack_permitted,
            ..flow.segment(TcpControl::Syn, cookie, syn.seq_number + 1)
        };
        self.link.push_segment(Cause::Stranger, &flow, &answer);
        self.counters.syn_cookies += 1;
        self.listener_mut(id)?.last_cookie = Some(self.now);
        Some(())
    }

    /// Leads a new socket through the handshake that a cookie stood for.
    fn replay_handshake(
        &mut self,
        id: Id,
        flow: Flow,
        (cookie, syn): (TcpSeqNumber, TcpRepr),
        ack: &TcpRepr,
    ) {
        let syn =
            TcpRepr { max_seg_size: syn.max_seg_size.min(Some(self.link.mss(flow.remote))), ..syn };
        let Some(slot) = self.begin(id, flow, &syn, cookie) else { return };
        let context = self.interface.context();
        context.set_now(self.now - UNKNOWN_ROUND_TRIP);
        self.connections[slot].socket.dispatch(context, |_, _, _| Ok::<(), ()>(())).ok();
        context.set_now(self.now);
        self.deliver(slot, ack);
    }

    /// Whether a segment that might complete a handshake has to be ignored for want of room.
    pub(crate) fn must_wait(&self, slot: Slot, segment: &TcpRepr) -> bool {
        let listener = self.listener(&self.connections[slot].flow);
        segment.control != TcpControl::Rst
            && listener.is_some_and(|(_, listener)| listener.is_full(&self.memory.inbound))
    }

    /// Hands a connection whose handshake is complete to its listener.
    pub(crate) fn enqueue(&mut self, slot: Slot) {
        let Some((id, _)) = self.listener(&self.connections[slot].flow) else {
            return self.reset(slot);
        };
        self.listener_mut(id).into_iter().for_each(|listener| listener.queue.push_back(slot));
        self.connections[slot].owner = Owner::Listener;
        self.half_open -= 1;
        if self.accepting.back() != Some(&id) {
            self.accepting.push_back(id);
        }
        self.touch(slot);
    }

    pub(crate) fn next_accepted(&mut self) -> Option<(Id, Event)> {
        loop {
            let id = *self.accepting.front()?;
            match self.accept(id) {
                Some(event) => return Some((id, event)),
                None => self.accepting.pop_front(),
            };
        }
    }

    fn accept(&mut self, id: Id) -> Option<Event> {
        let Duty::Listener(listener) = &mut self.endpoints.get_mut(&id)?.duty else { return None };
        let has_room = self.memory.inbound.room(&listener.window) > 0;
        let slot = has_room.then(|| listener.queue.pop_front())??;
        self.memory.inbound.charge(&mut listener.window, CONNECTION_COST);
        self.last_accepted += 2;
        let (id, connection) = (self.last_accepted, &mut self.connections[slot]);
        (connection.owner, connection.told) = (Owner::Program(id), Told::Connected);
        let (flow, figures) = (connection.flow, connection.figures());
        self.endpoints.insert(id, Endpoint::accepted(slot, connection));
        self.touch(slot);
        let (local, peer) = (Address::Ip(flow.ours()), Address::Ip(flow.theirs()));
        Some(Event::Accepted { id, local, peer, figures })
    }
}
