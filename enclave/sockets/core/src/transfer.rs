//! The calls that move data.

use libc::{EAFNOSUPPORT, EAGAIN, EBADF, EDESTADDRREQ, EMSGSIZE, ENOTCONN, EPIPE};

use crate::message::{Address, Command, Family, Id, Kind, MAX_PAYLOAD};
use crate::socket::State;
use crate::window::{BASE, DATAGRAM_COST};
use crate::{Backend, Errno, Sockets};

/// The result of [`Sockets::receive`].
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Received {
    /// How many bytes the buffer now holds.
    pub len: usize,
    /// A datagram's sender and whole length.
    pub datagram: Option<(Address, usize)>,
}

impl<B: Backend> Sockets<B> {
    /// `sendto`. A stream ignores `to`, and may take only a part.
    pub fn send(&mut self, id: Id, bytes: &[u8], to: Option<Address>) -> Result<usize, Errno> {
        let socket = self.table.get_mut(&id).ok_or(EBADF)?;
        socket.error.take().map_or(Ok(()), Err)?;
        let room = self.outbound.room(&socket.outbound);
        if socket.kind == Kind::Datagram {
            let longest = if socket.family == Family::V4 { 65507 } else { 65527 };
            match &to {
                Some(to) if !to.fits(socket.family) => return Err(EAFNOSUPPORT),
                None if socket.peer.is_none() => return Err(EDESTADDRREQ),
                _ if bytes.len() > longest => return Err(EMSGSIZE),
                _ if room == 0 => return Err(EAGAIN),
                _ => {}
            }
            self.outbound.charge(&mut socket.outbound, bytes.len() + DATAGRAM_COST);
            self.backend.submit(id, &Command::SendTo(to), bytes);
            return Ok(bytes.len());
        }
        match socket.state {
            State::Connected if !socket.write_shut => {}
            State::Connecting => return Err(EAGAIN),
            State::Unconnected if socket.family == Family::Unix => return Err(ENOTCONN),
            _ => return Err(EPIPE),
        }
        if room == 0 && !bytes.is_empty() {
            return Err(EAGAIN);
        }
        let taken = &bytes[..bytes.len().min(room)];
        self.outbound.charge(&mut socket.outbound, taken.len());
        taken.chunks(MAX_PAYLOAD).for_each(|part| self.backend.submit(id, &Command::Send, part));
        Ok(taken.len())
    }

    /// How many bytes [`Self::send`] would take at most.
    pub fn room(&self, id: Id) -> usize {
        self.table.get(&id).map_or(0, |socket| self.outbound.room(&socket.outbound))
    }

    /// `recvfrom`.
    pub fn receive(&mut self, id: Id, buffer: &mut [u8], peek: bool) -> Result<Received, Errno> {
        let socket = self.table.get_mut(&id).ok_or(EBADF)?;
        if socket.kind == Kind::Datagram {
            socket.error.take().map_or(Ok(()), Err)?;
            let (from, bytes) = socket.datagrams.front().ok_or(EAGAIN)?;
            let (len, whole) = (copy(bytes, buffer), bytes.len());
            let datagram = Some((from.clone(), whole));
            if !peek {
                socket.datagrams.pop_front();
                self.consume(id, whole + DATAGRAM_COST)?;
            }
            return Ok(Received { len, datagram });
        }
        if socket.bytes.is_empty() {
            return match socket.state {
                State::Unconnected | State::Listening => Err(ENOTCONN),
                _ if !socket.ended && !socket.read_shut => Err(EAGAIN),
                // EPIPE is a reset after the peer's orderly end, which only a writer hears of.
                _ => socket.error.take_if(|e| *e != EPIPE).map_or(Ok(Received::default()), Err),
            };
        }
        let (front, back) = socket.bytes.as_slices();
        let first = copy(front, buffer);
        let len = first + copy(back, &mut buffer[first..]);
        if !peek {
            self.spares.remove(&mut socket.bytes, len);
            self.consume(id, len)?;
        }
        Ok(Received { len, datagram: None })
    }

    /// `FIONREAD`.
    pub fn available(&mut self, id: Id) -> Result<usize, Errno> {
        let socket = self.get(id)?;
        Ok(socket.datagrams.front().map_or(socket.bytes.len(), |(_, bytes)| bytes.len()))
    }

    /// Reopens the receive window, in steps small enough that the back end never stalls on it.
    pub(crate) fn consume(&mut self, id: Id, amount: usize) -> Result<(), Errno> {
        let socket = self.table.get_mut(&id).ok_or(EBADF)?;
        socket.consumed += amount;
        if socket.consumed >= BASE / 2 && self.inbound.release(&mut socket.inbound, socket.consumed)
        {
            self.backend.submit(id, &Command::Consumed(std::mem::take(&mut socket.consumed)), &[]);
        }
        Ok(())
    }
}

fn copy(from: &[u8], to: &mut [u8]) -> usize {
    let len = from.len().min(to.len());
    to[..len].copy_from_slice(&from[..len]);
    len
}
