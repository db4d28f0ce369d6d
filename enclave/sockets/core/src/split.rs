//! Two back ends as one: the host's helper for streams to loopback and to paths, and a TCP/IP
//! stack for all else.
//!
//! Until [`Sockets::join`] everything goes to the helper. From then on an IP socket starts in the
//! stack, and moves to the helper only if it is TCP and the first address that it names is on
//! loopback. So a socket that is missing from the books here is never the host's.
//!
//! Beyond what `events` withstands, a hostile host can:
//! - Count on gaps in the ids to learn of other sockets. It gets ids of a count of its own.
//! - Name any id. It is translated, so no event of its can reach a socket in the stack.
//! - Point a resolver at loopback, to read each name. No datagram goes to it, not even a reply, as
//!   it could send the request that makes a query look like one.
//! - Claim that a connection has come from the network. It is turned away.
//! - Claim an address on the network, for a socket or an interface. That is a [`Fault`].
//!
//! A stack that a stranger has taken over can:
//! - Name a socket of the helper's. The event is dropped.
//! - Claim loopback at either end, which a program may trust more. That is a [`Fault`].

use std::collections::VecDeque;

use libc::{EINVAL, ENETUNREACH};

use crate::message::{Address, Answer, Command, CounterMap, Event, Family, Id, Kind, NO_SOCKET};
use crate::window::CONNECTION_COST;
use crate::{Backend, Fault, Sockets};

/// Set in the id of each connection that the helper accepts beside a stack.
pub(crate) const FROM_HELPER: Id = 1 << 63;

/// Whether `address` is on this machine whatever its network is.
fn is_local(address: &Address) -> bool {
    match address {
        Address::Ip(ip) => ip.ip().is_loopback(),
        Address::Unix(_) => true,
    }
}

fn is_wildcard(address: &Address) -> bool {
    matches!(address, Address::Ip(ip) if ip.ip().is_unspecified())
}

/// Refuses an event in which the stack poses as this machine, or takes an id of the helper's.
fn check_stacks(event: &Event) -> Result<(), Fault> {
    match event {
        Event::Accepted { id, .. } if id & FROM_HELPER != 0 => Err(Fault::Id),
        Event::Accepted { local: Address::Ip(at), .. }
        | Event::Accepted { peer: Address::Ip(at), .. }
        | Event::Answer(Ok(Answer::Local(Address::Ip(at))))
        | Event::Connected(Address::Ip(at), _)
        | Event::Datagram(Address::Ip(at))
            if at.ip().to_canonical().is_loopback() =>
        {
            Err(Fault::Address)
        }
        _ => Ok(()),
    }
}

/// What the helper must be told of a socket that moves to it.
struct Unplaced {
    family: Family,
    options: Vec<((i32, i32), i32)>,
}

/// The back end of a program that may join a tunnel.
pub struct Split<H, S: ?Sized> {
    /// The host's side.
    pub helper: H,
    stack: Option<Box<S>>,
    unplaced: CounterMap<Id, Unplaced>,
    /// The helper's ids of the sockets that the program has opened, and the reverse.
    to_helper: CounterMap<Id, Id>,
    from_helper: CounterMap<Id, Id>,
    next_helper_id: Id,
    /// The outcomes of commands that went to neither side.
    refusals: VecDeque<(Id, Event)>,
    /// Whether the batch has no more of the helper's events.
    is_helper_done: bool,
}

impl<H: Backend, S: Backend + ?Sized> Sockets<Split<H, S>> {
    /// Hands all but loopback and paths to `stack`, for good. `false` if there is a stack already,
    /// or a socket that the host knows of.
    #[must_use]
    pub fn join(&mut self, stack: Box<S>) -> bool {
        if !self.table.is_empty() || self.backend.stack.is_some() {
            return false;
        }
        self.backend.stack = Some(stack);
        self.backend.next_helper_id = self.next_id;
        self.last_accepted = [NO_SOCKET; 2];
        self.inbound.admit_second_sender();
        true
    }

    /// Whether the open question has gone to the stack.
    pub fn is_asking_stack(&self) -> bool {
        let is_stacks = |(id, _): &(Id, _)| self.backend.helper_id(*id).is_none();
        self.backend.stack.is_some() && self.question.as_ref().is_some_and(is_stacks)
    }
}

impl<H: Backend, S: Backend + ?Sized> Split<H, S> {
    /// One that has not joined.
    pub fn new(helper: H) -> Self {
        Self {
            helper,
            stack: None,
            unplaced: CounterMap::default(),
            to_helper: CounterMap::default(),
            from_helper: CounterMap::default(),
            next_helper_id: 1,
            refusals: VecDeque::new(),
            is_helper_done: false,
        }
    }

    /// The stack, once there is one.
    #[inline]
    pub fn stack(&mut self) -> Option<&mut S> {
        self.stack.as_deref_mut()
    }

    /// Whether the next batch holds an event that came from neither side.
    pub fn has_refusals(&self) -> bool {
        !self.refusals.is_empty()
    }

    fn helper_id(&self, id: Id) -> Option<Id> {
        if id & FROM_HELPER != 0 {
            Some(id ^ FROM_HELPER)
        } else {
            self.to_helper.get(&id).copied()
        }
    }

    fn open_on_helper(&mut self, id: Id, socket: Unplaced) {
        let alias = self.next_helper_id;
        self.next_helper_id += 2;
        self.to_helper.insert(id, alias);
        self.from_helper.insert(alias, id);
        self.helper.submit(alias, &Command::Open(socket.family, Kind::Stream), &[]);
        for (option, value) in socket.options {
            self.helper.submit(alias, &Command::SetOption(option, value), &[]);
        }
    }

    /// Follows a socket up to the command that decides its side.
    fn place(&mut self, id: Id, command: &Command) {
        match command {
            &Command::Open(family, Kind::Stream) => {
                self.unplaced.insert(id, Unplaced { family, options: Vec::new() });
            }
            &Command::SetOption(option, value) => {
                if let Some(socket) = self.unplaced.get_mut(&id) {
                    socket.options.retain(|(earlier, _)| *earlier != option);
                    socket.options.push((option, value));
                }
            }
            Command::Bind(address) | Command::Connect(address) if is_local(address) => {
                if let Some(socket) = self.unplaced.remove(&id) {
                    self.submit_to_stack(id, &Command::Close { consumed: 0 }, &[]);
                    self.open_on_helper(id, socket);
                }
            }
            Command::Bind(_) | Command::Connect(_) | Command::Listen(_) | Command::Close { .. } => {
                drop(self.unplaced.remove(&id))
            }
            _ => {}
        }
    }

    fn submit_to_stack(&mut self, id: Id, command: &Command, payload: &[u8]) {
        if let Some(stack) = &mut self.stack {
            stack.submit(id, command, payload);
        }
    }

    fn submit_to_helper(&mut self, id: Id, alias: Id, command: &Command, payload: &[u8]) {
        let mut refuse = |event| self.refusals.push_back((id, event));
        match command {
            Command::Bind(to) if !is_local(to) => refuse(Event::Answer(Err(EINVAL))),
            Command::Connect(to) if !is_local(to) => refuse(Event::Failed(ENETUNREACH)),
            Command::Close { .. } => {
                self.to_helper.remove(&id);
                self.from_helper.remove(&alias);
                self.helper.submit(alias, command, payload);
            }
            _ => self.helper.submit(alias, command, payload),
        }
    }

    /// The helper's event as the sockets may see it, if at all.
    fn screen(&mut self, alias: Id, event: Event) -> Result<Option<(Id, Event)>, Fault> {
        let opened = self.from_helper.get(&alias).copied();
        let accepted =
            (alias.is_multiple_of(2) && alias != NO_SOCKET).then_some(alias | FROM_HELPER);
        let event = match event {
            Event::Interface(..) => return Err(Fault::State),
            Event::Answer(Ok(Answer::Local(own))) if !is_local(&own) && !is_wildcard(&own) => {
                return Err(Fault::Address);
            }
            Event::Connected(own, _) if !is_local(&own) => return Err(Fault::Address),
            Event::Accepted { id, .. } if id & FROM_HELPER != 0 => return Err(Fault::Id),
            Event::Accepted { id, local, peer, figures }
                if opened.is_some() && is_local(&local) && is_local(&peer) =>
            {
                Event::Accepted { id: id | FROM_HELPER, local, peer, figures }
            }
            // An honest kernel sends this too, for a local caller that has bound another address.
            Event::Accepted { id, .. } => {
                self.helper.submit(id, &Command::Reject, &[]);
                if opened.is_some() {
                    self.helper.submit(alias, &Command::Consumed(CONNECTION_COST), &[]);
                }
                return Ok(None);
            }
            event => event,
        };
        Ok(opened.or(accepted).map(|id| (id, event)))
    }
}

impl<H: Backend, S: Backend + ?Sized> Backend for Split<H, S> {
    fn submit(&mut self, id: Id, command: &Command, payload: &[u8]) {
        match command {
            _ if self.stack.is_none() => return self.helper.submit(id, command, payload),
            Command::Goodbye => self.helper.submit(id, command, payload),
            &Command::Open(family @ Family::Unix, _) => {
                return self.open_on_helper(id, Unplaced { family, options: Vec::new() });
            }
            _ => self.place(id, command),
        }
        match self.helper_id(id) {
            Some(alias) => self.submit_to_helper(id, alias, command, payload),
            None => self.submit_to_stack(id, command, payload),
        }
    }

    fn refresh(&mut self) -> Result<(), Fault> {
        self.is_helper_done = false;
        self.helper.refresh()?;
        self.stack().map_or(Ok(()), S::refresh)
    }

    fn next(&mut self, payload: &mut Vec<u8>) -> Result<Option<(Id, Event)>, Fault> {
        if self.stack.is_none() {
            return self.helper.next(payload);
        }
        // Refusals come first, or the host could report success in their place.
        if let Some(refusal) = self.refusals.pop_front() {
            return Ok(Some(refusal));
        }
        while !self.is_helper_done {
            match self.helper.next(payload)? {
                None => self.is_helper_done = true,
                Some((alias, event)) => {
                    if let Some(screened) = self.screen(alias, event)? {
                        return Ok(Some(screened));
                    }
                }
            }
        }
        while let Some((id, event)) = self.stack().map_or(Ok(None), |stack| stack.next(payload))? {
            check_stacks(&event)?;
            // An honest event may cross the command that moves its socket to the helper.
            if self.helper_id(id).is_none() {
                return Ok(Some((id, event)));
            }
        }
        Ok(None)
    }
}
