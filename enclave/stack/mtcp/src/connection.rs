//! One connection, between the program's commands and mTCP's socket.

use std::collections::VecDeque;
use std::mem;
use std::net::SocketAddrV4;

use libc::{ECONNRESET, EOPNOTSUPP, EPIPE};
use tunic_sockets_core::message::MAX_PAYLOAD;
use tunic_sockets_core::{Address, Event};

use crate::engine::{Engine, Status, Stream};

/// What the program has been told, and what is still on its way to mTCP.
#[derive(Default)]
pub struct Connection {
    /// mTCP's socket, until it is closed.
    pub stream: Option<Stream>,
    /// What mTCP's send buffer has had no room for.
    waiting: VecDeque<u8>,
    /// What it has taken since the last [`Event::Sent`].
    sent: usize,
    /// The local address, until [`Event::Connected`] has named it.
    connecting: Option<SocketAddrV4>,
    has_failed: bool,
    has_ended: bool,
    /// The program has closed it or shut it down.
    pub is_closing: bool,
}

impl Connection {
    pub fn accepted(stream: Stream) -> Self {
        Self { stream: Some(stream), ..Self::default() }
    }

    pub fn connecting(stream: Stream, local: SocketAddrV4) -> Self {
        Self { connecting: Some(local), ..Self::accepted(stream) }
    }

    pub fn send(&mut self, engine: &mut Engine, bytes: &[u8]) {
        let taken = match &self.stream {
            None => bytes.len(),
            Some(_) if self.has_failed => bytes.len(),
            Some(stream) if self.waiting.is_empty() => engine.write(stream, bytes),
            Some(_) => 0,
        };
        self.sent += taken;
        self.waiting.extend(&bytes[taken..]);
    }

    /// Hands mTCP what waits, or drops it if the connection has failed.
    /// Returns whether any byte has moved.
    pub fn flush(&mut self, engine: &mut Engine) -> bool {
        let before = self.waiting.len();
        while let (Some(stream), false) = (&self.stream, self.waiting.is_empty()) {
            match engine.write(stream, self.waiting.as_slices().0) {
                0 if engine.status(stream).error == 0 => break,
                0 => self.waiting.clear(),
                taken => drop(self.waiting.drain(..taken)),
            }
        }
        self.sent += before - self.waiting.len();
        if self.waiting.is_empty() {
            self.waiting = VecDeque::new();
        }
        self.waiting.len() < before
    }

    /// Closes mTCP's socket if the program wants that and mTCP has all its bytes.
    pub fn close_if_flushed(&mut self, engine: &mut Engine) {
        if let Some(stream) = self.stream.take_if(|_| self.is_closing && self.waiting.is_empty()) {
            engine.close(stream);
        }
    }

    pub fn abort(&mut self, engine: &mut Engine) {
        self.waiting.clear();
        if let Some(stream) = self.stream.take() {
            engine.abort(stream);
        }
    }

    pub fn status(&self, engine: &Engine) -> Option<Status> {
        self.stream.as_ref().map(|stream| engine.status(stream))
    }

    /// The next event, with at most `room` bytes of data.
    pub fn next(&mut self, engine: &mut Engine, room: usize, data: &mut Vec<u8>) -> Option<Event> {
        self.flush(engine);
        if self.sent > 0 {
            return Some(Event::Sent(mem::take(&mut self.sent)));
        }
        let Some(stream) = &self.stream else { return self.after_shutdown() };
        let status = engine.status(stream);
        if let Some(local) = self.connecting.take_if(|_| status.has_stood) {
            return Some(Event::Connected(Address::Ip(local.into()), status.figures()));
        }
        if status.error != 0 && !mem::replace(&mut self.has_failed, true) {
            let is_late_reset = self.has_ended && status.error == ECONNRESET;
            // For a connection that never stood, the failure is the end.
            self.has_ended |= self.connecting.is_some();
            return Some(Event::Failed(if is_late_reset { EPIPE } else { status.error }));
        }
        let len = room.min(MAX_PAYLOAD).min(status.unread as usize);
        if len > 0 {
            engine.read(stream, data, len);
            return (!data.is_empty()).then_some(Event::Data);
        }
        if status.has_ended && status.unread == 0 && !mem::replace(&mut self.has_ended, true) {
            return Some(Event::End);
        }
        self.close_if_flushed(engine);
        if self.stream.is_none() { self.after_shutdown() } else { None }
    }

    /// mTCP can only close both directions at once, and discards what arrives after that. So that
    /// this does not pass for the peer's own end, it is an error.
    fn after_shutdown(&mut self) -> Option<Event> {
        if self.has_ended {
            None
        } else if !mem::replace(&mut self.has_failed, true) {
            Some(Event::Failed(EOPNOTSUPP))
        } else {
            self.has_ended = true;
            Some(Event::End)
        }
    }
}
