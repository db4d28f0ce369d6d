//! Readiness lists. A socket joins its lists when something happens to it, so a wait never looks
//! at one that is idle.

use std::collections::VecDeque;

use libc::{EEXIST, ENOENT, EPOLLERR, EPOLLET, EPOLLHUP, EPOLLIN, EPOLLONESHOT};

use crate::message::{CounterMap, Id};
use crate::socket::Socket;
use crate::{Backend, Errno, Sockets};

/// One epoll instance's interest in one socket.
pub struct Watch {
    epoll: i32,
    /// Zero once a one-shot watch has fired.
    events: u32,
    data: u64,
    is_listed: bool,
}

impl Socket {
    /// Gives back the spare part of the buffer if the program is not waiting to read. The windows
    /// count bytes, so a few unread ones in a large buffer would escape them.
    pub(crate) fn trim_if_unread(&mut self) {
        let is_awaited = self.watches.iter().any(|watch| watch.events & EPOLLIN as u32 != 0);
        if !is_awaited && self.bytes.capacity() > 2 * self.bytes.len() {
            self.bytes.shrink_to_fit();
        }
    }
}

/// For each epoll instance, the sockets that may be ready.
#[derive(Default)]
pub struct ReadyLists(CounterMap<i32, VecDeque<Id>>);

impl ReadyLists {
    pub fn announce(&mut self, id: Id, socket: &mut Socket) {
        for watch in socket.watches.iter_mut().filter(|watch| !watch.is_listed) {
            watch.is_listed = true;
            self.0.entry(watch.epoll).or_default().push_back(id);
        }
    }
}

impl<B: Backend> Sockets<B> {
    pub(crate) fn announce(&mut self, id: Id) {
        if let Some(socket) = self.table.get_mut(&id) {
            self.ready.announce(id, socket);
        }
    }

    /// `EPOLL_CTL_ADD`, or without `is_new`, `EPOLL_CTL_MOD`.
    pub fn watch(
        &mut self,
        epoll: i32,
        id: Id,
        (events, data): (u32, u64),
        is_new: bool,
    ) -> Result<(), Errno> {
        let events = events | (EPOLLERR | EPOLLHUP) as u32;
        let watches = &mut self.get(id)?.watches;
        match (watches.iter_mut().find(|watch| watch.epoll == epoll), is_new) {
            (Some(_), true) => return Err(EEXIST),
            (None, false) => return Err(ENOENT),
            (Some(watch), false) => (watch.events, watch.data) = (events, data),
            (None, true) => watches.push(Watch { epoll, events, data, is_listed: false }),
        }
        self.get(id)?.trim_if_unread();
        self.announce(id);
        Ok(())
    }

    /// `EPOLL_CTL_DEL`.
    pub fn unwatch(&mut self, epoll: i32, id: Id) -> Result<(), Errno> {
        let watches = &mut self.get(id)?.watches;
        let at = watches.iter().position(|watch| watch.epoll == epoll).ok_or(ENOENT)?;
        // Left in the list, it would be reported twice if it were added again.
        if watches.swap_remove(at).is_listed {
            self.ready.0.entry(epoll).or_default().retain(|listed| *listed != id);
        }
        self.get(id)?.trim_if_unread();
        Ok(())
    }

    /// Forgets an epoll instance that was closed.
    pub fn forget_epoll(&mut self, epoll: i32) {
        self.ready.0.remove(&epoll);
        self.table.values_mut().for_each(|s| s.watches.retain(|watch| watch.epoll != epoll));
    }

    /// Calls `report` with the events and data of up to `limit` ready sockets, which take turns.
    pub fn collect(&mut self, epoll: i32, mut limit: usize, mut report: impl FnMut(u32, u64)) {
        let Some(list) = self.ready.0.get_mut(&epoll) else { return };
        for _ in 0..list.len() {
            let Some(id) = (limit > 0).then(|| list.pop_front()).flatten() else { break };
            let Some(socket) = self.table.get_mut(&id) else { continue };
            let readiness = socket.readiness(&self.outbound);
            let Some(watch) = socket.watches.iter_mut().find(|w| w.epoll == epoll) else {
                continue;
            };
            let events = readiness & watch.events;
            watch.is_listed = events != 0 && watch.events & (EPOLLET | EPOLLONESHOT) as u32 == 0;
            if watch.is_listed {
                list.push_back(id);
            }
            if events != 0 {
                report(events, watch.data);
                limit -= 1;
                if watch.events & EPOLLONESHOT as u32 != 0 {
                    watch.events = 0;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Family, Kind};
    use crate::window::MAX;

    #[test]
    fn a_few_unread_bytes_hold_no_large_buffer() {
        let mut socket = Socket::new(Family::V4, Kind::Stream);
        socket.bytes.reserve(MAX);
        socket.bytes.push_back(1);
        socket.watches.push(Watch { epoll: 3, events: EPOLLIN as u32, data: 0, is_listed: false });
        socket.trim_if_unread();
        assert!(socket.bytes.capacity() >= MAX);
        socket.watches.clear();
        socket.trim_if_unread();
        assert!(socket.bytes.capacity() < 64);
        assert_eq!(socket.bytes, [1]);
    }
}
