//! What is left of a connection in TIME-WAIT: two sequence numbers.

use std::collections::VecDeque;

use smoltcp::time::Instant;
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

use crate::limits::{LINGER, TIME_WAIT};
use crate::packet::Flow;
use crate::secrets::KeyedMap;

pub struct Remains {
    next_sent: TcpSeqNumber,
    next_expected: TcpSeqNumber,
    until: Instant,
}

/// What to do with a segment.
pub enum Handling {
    /// Its flow is not in TIME-WAIT.
    Unknown,
    /// It opens a new connection, which must not start before this number (RFC 9293, 3.6.1).
    Reopen(TcpSeqNumber),
    Answer(TcpRepr<'static>),
    Ignore,
}

pub struct TimeWait {
    flows: KeyedMap<Flow, Remains>,
    /// Oldest first. It may name flows that have been reopened since.
    order: VecDeque<(Instant, Flow)>,
}

impl TimeWait {
    pub fn new(flows: KeyedMap<Flow, Remains>) -> Self {
        Self { flows, order: VecDeque::new() }
    }

    /// Returns the acknowledgement of the peer's FIN.
    pub fn enter(
        &mut self,
        flow: Flow,
        next_sent: TcpSeqNumber,
        next_expected: TcpSeqNumber,
        now: Instant,
    ) -> TcpRepr<'static> {
        if self.order.len() == TIME_WAIT {
            self.forget_oldest();
        }
        let until = now + LINGER;
        self.flows.insert(flow, Remains { next_sent, next_expected, until });
        self.order.push_back((until, flow));
        flow.segment(TcpControl::None, next_sent, next_expected)
    }

    pub fn holds(&self, flow: &Flow) -> bool {
        self.flows.contains_key(flow)
    }

    pub fn expire(&mut self, now: Instant) {
        while self.order.front().is_some_and(|(until, _)| *until <= now) {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        let Some((until, flow)) = self.order.pop_front() else { return };
        if self.flows.get(&flow).is_some_and(|remains| remains.until == until) {
            self.flows.remove(&flow);
        }
    }

    pub fn judge(&mut self, flow: &Flow, segment: &TcpRepr) -> Handling {
        let Some(&Remains { next_sent, next_expected, .. }) = self.flows.get(flow) else {
            return Handling::Unknown;
        };
        match (segment.control, segment.ack_number) {
            (TcpControl::Syn, None) if segment.seq_number > next_expected => {
                self.flows.remove(flow);
                Handling::Reopen(next_sent)
            }
            // This is how a peer with a lower number gets in: it resets our answer to its SYN.
            (TcpControl::Rst, _) if segment.seq_number == next_expected => {
                self.flows.remove(flow);
                Handling::Ignore
            }
            // To answer a bare ACK could start an endless exchange.
            _ if segment.segment_len() == 0 => Handling::Ignore,
            _ => Handling::Answer(flow.segment(TcpControl::None, next_sent, next_expected)),
        }
    }
}
