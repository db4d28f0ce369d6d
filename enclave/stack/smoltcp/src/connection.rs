//! One TCP connection: smoltcp's socket, its buffers, and what the program has yet to hear.
//!
//! A peer can send what the program never reads, send only the far end of a window, or never
//! acknowledge. Each pins a buffer. A hole may not be much larger than all that the peer has sent,
//! so memory costs it traffic. It pays again if it leaves the hole open, or has a buffer enlarged
//! for a segment that is then refused. Once memory is tight, a connection gets more only for what
//! the sockets' own windows bound, so those that are being read and acknowledged go on.

use libc::{ECONNREFUSED, ECONNRESET, EPIPE};
use smoltcp::iface::Context;
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};
use tunic_sockets_core::message::{Figures, MAX_PAYLOAD};
use tunic_sockets_core::window::{self, Window};
use tunic_sockets_core::{Address, Errno, Event, Id};

use crate::limits::{BUFFER, FIRST_WINDOW, GAP_TIMEOUT};
use crate::memory::{Memory, is_wasted};
use crate::options::Options;
use crate::packet::Flow;

/// The receive window doubles when the program takes all of it within the first of these times,
/// and halves when that takes more than the second.
const BRISK: Duration = Duration::from_millis(500);
const SLUGGISH: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// Nobody yet: a stranger's handshake is under way.
    HalfOpen,
    /// A listener's queue.
    Listener,
    Program(Id),
    /// Nobody any more: the program has closed it.
    Orphan,
}

/// How much of the connection's life the program has heard of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Told {
    Nothing,
    Connected,
    End,
}

#[derive(Clone, Copy)]
enum News {
    Connected,
    Failed(Errno),
    Data(usize),
    End,
    Sent(usize),
}

pub struct Connection {
    pub socket: Socket<'static>,
    pub flow: Flow,
    pub owner: Owner,
    pub options: Options,
    pub told: Told,
    /// Whether the handshake was ever completed.
    pub has_stood: bool,
    /// A failure that the program has yet to hear of.
    pub error: Option<Errno>,
    /// When it began, was closed, or last had something acknowledged.
    pub progressed: Instant,
    /// How many keepalive probes are unanswered, and when the last was sent.
    pub probes: Option<(u32, Instant)>,

    pub inbound: Window,
    receive_window: usize,
    /// How far the peer may reach into the window. An honest flight is no larger than the first
    /// one and all that has been sent since.
    reach: usize,
    /// While there is data out of order: by when the stream must have come how far, to keep it.
    gap: Option<(Instant, TcpSeqNumber)>,
    /// What the program has taken towards a whole window, and since when.
    taken: (usize, Instant),
    /// The length of the last [`Event::Data`], which spares the next batch growing its buffer.
    last_data: usize,
    /// What the program has sent that no [`Event::Sent`] has covered.
    owed: usize,
}

impl Connection {
    /// The caller goes on to `listen` or `connect`.
    pub fn new(flow: Flow, owner: Owner, seq: TcpSeqNumber, now: Instant) -> Self {
        let mut socket = Socket::new(SocketBuffer::new(Vec::new()), SocketBuffer::new(Vec::new()));
        socket.set_initial_seq_no(seq);
        socket.set_recv_limit(BUFFER);
        Self {
            socket,
            flow,
            owner,
            options: Options::default(),
            told: Told::Nothing,
            has_stood: false,
            error: None,
            progressed: now,
            probes: None,
            inbound: Window::default(),
            receive_window: FIRST_WINDOW,
            reach: window::BASE,
            gap: None,
            taken: (0, now),
            last_data: 0,
            owed: 0,
        }
    }

    pub fn configure(&mut self, options: Options) {
        self.options = options;
        self.socket.set_nagle_enabled(!options.no_delay());
    }

    /// Sets the window that the next segment offers.
    pub fn offer_window(&mut self, memory: &Memory) {
        let bound = if memory.is_tight() { memory.inbound.room(&self.inbound) } else { BUFFER };
        self.socket
            .set_recv_limit(self.receive_window.min(self.options.receive_buffer()).min(bound));
    }

    /// Takes a segment of its flow, and returns the reply that cannot wait.
    pub fn receive(
        &mut self,
        segment: &TcpRepr,
        context: &mut Context,
        memory: &mut Memory,
        now: Instant,
    ) -> Option<TcpRepr<'static>> {
        let capacity = self.socket.recv_capacity();
        self.make_room_for(segment, memory);
        self.offer_window(memory);
        let (state, heard) = (self.socket.state(), self.socket.last_heard());
        let first_unacknowledged = self.socket.unacknowledged().start;
        let reply = self.socket.process(context, &self.flow.inbound(segment), segment);
        // Or refused segments could have a buffer copied to and fro for a byte each.
        if self.socket.recv_capacity() > capacity && self.socket.recv_extent() <= capacity {
            self.forfeit_reach();
        }
        self.watch_gap(now);
        if self.socket.last_heard() != heard {
            self.probes = None;
        }
        if self.socket.unacknowledged().start != first_unacknowledged {
            self.progressed = now;
        }
        self.has_stood |= matches!(self.socket.state(), State::Established | State::CloseWait);
        if segment.control == TcpControl::Rst && !self.socket.is_active() {
            self.error = Some(match state {
                State::SynSent | State::SynReceived => ECONNREFUSED,
                State::CloseWait => EPIPE,
                _ => ECONNRESET,
            });
        }
        // A buffer that waits for its next batch is not wasted, however little it holds.
        if self.socket.can_recv() && self.socket.recv_queue() <= self.deliverable(memory) {
            self.trim_send_buffer(memory);
        } else {
            self.trim(memory);
        }
        reply.map(|(_, reply)| reply)
    }

    fn make_room_for(&mut self, segment: &TcpRepr, memory: &mut Memory) {
        let needed = self.socket.recv_capacity_for(segment);
        self.reach = (self.reach + segment.payload.len()).min(BUFFER);
        if needed <= self.socket.recv_capacity() {
            return;
        }
        let is_in_order = segment.seq_number <= self.socket.next_expected();
        let passes_through = is_in_order && needed <= self.deliverable(memory);
        if needed <= self.reach && (passes_through || !memory.is_tight()) {
            let old = self.socket.replace_recv_storage(memory.lend(needed.max(self.last_data)));
            memory.take_back(old);
        }
    }

    fn forfeit_reach(&mut self) {
        self.reach = self.reach.min(self.socket.recv_extent() + window::BASE);
    }

    /// Only a quarter of the way to the furthest byte counts as progress, so a trickle does not.
    fn watch_gap(&mut self, now: Instant) {
        let next = self.socket.next_expected();
        let span = self.socket.recv_extent() - self.socket.recv_queue();
        let unmet = self.gap.filter(|(_, goal)| next < *goal);
        self.gap =
            (span > 0).then(|| unmet.unwrap_or((now + GAP_TIMEOUT, next + span.div_ceil(4))));
    }

    pub fn gap_deadline(&self) -> Option<Instant> {
        self.gap.map(|(deadline, _)| deadline)
    }

    /// Forgets the data out of order, which the peer must be ready to send again (RFC 2018, 8).
    pub fn drop_gap(&mut self, memory: &mut Memory) {
        self.gap = None;
        self.socket.discard_out_of_order();
        self.forfeit_reach();
        self.trim(memory);
    }

    /// How much the program's socket has room for.
    fn deliverable(&self, memory: &Memory) -> usize {
        let is_read = matches!(self.owner, Owner::Program(_)) && self.told != Told::End;
        if is_read { memory.inbound.room(&self.inbound) } else { 0 }
    }

    /// Takes all of `bytes`. Holding back [`Event::Sent`] is what slows the program.
    pub fn send(&mut self, bytes: &[u8], memory: &mut Memory) {
        self.owed += bytes.len();
        let needed = self.socket.send_queue() + bytes.len();
        if self.socket.may_send() && needed > self.socket.send_capacity() {
            let old = self.socket.replace_send_storage(memory.lend(needed));
            memory.take_back(old);
        }
        // It fails only on a connection whose failure is reported anyway.
        self.socket.send_slice(bytes).ok();
    }

    /// Gives back the buffers, or swaps them for smaller ones, as far as their content allows.
    pub fn trim(&mut self, memory: &mut Memory) {
        self.trim_send_buffer(memory);
        if is_wasted(self.socket.recv_extent(), self.socket.recv_capacity()) {
            let old = self.socket.replace_recv_storage(memory.lend(self.socket.recv_extent()));
            memory.take_back(old);
        }
    }

    fn trim_send_buffer(&mut self, memory: &mut Memory) {
        if is_wasted(self.socket.send_queue(), self.socket.send_capacity()) {
            let old = self.socket.replace_send_storage(memory.lend(self.socket.send_queue()));
            memory.take_back(old);
        }
    }

    /// Drops what has come and will never be read.
    pub fn discard_received(&mut self, memory: &mut Memory) {
        while self.socket.can_recv() && self.socket.recv(|bytes| (bytes.len(), ())).is_ok() {}
        self.trim(memory);
    }

    pub fn figures(&self) -> Figures {
        let (mss, flight) = (self.socket.remote_mss(), self.socket.unacknowledged());
        let flight = if self.socket.is_active() { flight.end - flight.start } else { 0 };
        Figures {
            cwnd: (self.socket.congestion_window() / mss) as u32,
            unacked: flight.div_ceil(mss) as u32,
            mss: mss as u32,
            // The sockets add what is owed.
            notsent: self.socket.send_queue().saturating_sub(flight + self.owed) as u32,
        }
    }

    pub fn has_news(&self, memory: &Memory) -> bool {
        matches!(self.owner, Owner::Program(_)) && self.news(memory).is_some()
    }

    fn news(&self, memory: &Memory) -> Option<News> {
        if self.told == Told::Nothing {
            return if self.has_stood {
                Some(News::Connected)
            } else {
                self.error.map(News::Failed)
            };
        }
        let data = self.socket.recv_queue().min(self.deliverable(memory)).min(MAX_PAYLOAD);
        let held_back = self.socket.send_queue().saturating_sub(self.send_limit(memory));
        match self.error {
            Some(errno) => Some(News::Failed(errno)),
            None if data > 0 => Some(News::Data(data)),
            None if self.told != Told::End && !self.socket.may_recv() => Some(News::End),
            None => (self.owed > held_back).then(|| News::Sent(self.owed - held_back)),
        }
    }

    /// How much may wait in the send buffer beyond the socket's own window.
    fn send_limit(&self, memory: &Memory) -> usize {
        let useful =
            (2 * self.socket.congestion_window()).clamp(FIRST_WINDOW, BUFFER - window::MAX);
        if memory.is_tight() { 0 } else { useful.min(self.options.send_buffer()) }
    }

    /// The next event for the program. Its data goes to `payload`, which must be empty.
    pub fn report(
        &mut self,
        payload: &mut Vec<u8>,
        memory: &mut Memory,
        now: Instant,
    ) -> Option<Event> {
        Some(match self.news(memory)? {
            News::Connected => {
                self.told = Told::Connected;
                Event::Connected(Address::Ip(self.flow.ours()), self.figures())
            }
            News::Failed(errno) => {
                self.error = None;
                Event::Failed(errno)
            }
            News::Data(len) => {
                let mut append = |bytes: &mut [u8]| {
                    let part = bytes.len().min(len - payload.len());
                    payload.extend_from_slice(&bytes[..part]);
                    (part, payload.len() < len)
                };
                while self.socket.recv(&mut append) == Ok(true) {}
                memory.inbound.charge(&mut self.inbound, len);
                self.trim(memory);
                self.fit_window(len, now);
                Event::Data
            }
            News::End => {
                self.told = Told::End;
                Event::End
            }
            News::Sent(amount) => {
                self.owed -= amount;
                Event::Sent(amount)
            }
        })
    }

    fn fit_window(&mut self, len: usize, now: Instant) {
        self.last_data = len;
        self.taken.0 += len;
        if self.taken.0 >= self.receive_window {
            let fitting = match now - self.taken.1 {
                time if time < BRISK => self.receive_window * 2,
                time if time > SLUGGISH => self.receive_window / 2,
                _ => self.receive_window,
            };
            self.receive_window = fitting.clamp(FIRST_WINDOW, BUFFER);
            self.taken = (0, now);
        }
    }
}
