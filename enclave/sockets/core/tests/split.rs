//! What the host hears of a program that has joined a tunnel, and what it can make it believe.

#![allow(clippy::unwrap_used)]

use std::collections::VecDeque;

use libc::{EAGAIN, EINPROGRESS, EINVAL, ENETUNREACH};
use tunic_sockets_core::message::{Answer, Family, Figures, Kind, MAX_PAYLOAD, NO_SOCKET};
use tunic_sockets_core::window::{CONNECTION_COST, MAX, SHARED};
use tunic_sockets_core::{Address, Backend, Command, Event, Fault, Id, Sockets, Split};

const NODELAY: (i32, i32) = (libc::IPPROTO_TCP, libc::TCP_NODELAY);
const LOCAL: &str = "127.0.0.1:9";
const REMOTE: &str = "192.0.2.1:9";

#[derive(Default)]
struct Script {
    heard: Vec<(Id, Command)>,
    to_say: VecDeque<(Id, Event, usize)>,
}

impl Backend for Script {
    fn submit(&mut self, id: Id, command: &Command, _: &[u8]) {
        self.heard.push((id, command.clone()));
    }

    fn refresh(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn next(&mut self, payload: &mut Vec<u8>) -> Result<Option<(Id, Event)>, Fault> {
        Ok(self.to_say.pop_front().map(|(id, event, len)| {
            *payload = vec![0; len];
            (id, event)
        }))
    }
}

fn ip(text: &str) -> Address {
    Address::Ip(text.parse().unwrap())
}

fn named(text: &str) -> Event {
    Event::Answer(Ok(Answer::Local(ip(text))))
}

fn connected(text: &str) -> Event {
    Event::Connected(ip(text), Figures::default())
}

fn accepted(id: Id, local: &str, peer: &str) -> Event {
    Event::Accepted { id, local: ip(local), peer: ip(peer), figures: Figures::default() }
}

struct World(Sockets<Split<Script, Script>>);

impl World {
    fn new() -> Self {
        let mut sockets = Sockets::new(Split::new(Script::default()));
        assert!(sockets.join(Box::<Script>::default()));
        Self(sockets)
    }

    fn host_heard(&mut self) -> Vec<(Id, Command)> {
        std::mem::take(&mut self.0.backend.helper.heard)
    }

    fn host_says(&mut self, id: Id, event: Event, len: usize) -> Result<(), Fault> {
        self.0.backend.helper.to_say.push_back((id, event, len));
        self.0.pump()
    }

    fn stack_says(&mut self, id: Id, event: Event, len: usize) {
        self.stack_tries(id, event, len).unwrap();
    }

    fn stack_tries(&mut self, id: Id, event: Event, len: usize) -> Result<(), Fault> {
        self.0.backend.stack().unwrap().to_say.push_back((id, event, len));
        self.0.pump()
    }

    /// Puts a question, and has the side that heard it agree.
    fn agree(&mut self, id: Id, question: Command, own: &str) {
        self.0.ask(id, question).unwrap();
        match self.host_heard().pop() {
            Some((alias, _)) => self.host_says(alias, named(own), 0).unwrap(),
            None => self.stack_says(id, named(own), 0),
        }
        self.0.take_answer().unwrap().unwrap();
    }

    fn bound(&mut self, own: &str) -> Id {
        let id = self.0.open(Family::V4, Kind::Stream);
        self.agree(id, Command::Bind(ip(own)), own);
        id
    }

    fn listener(&mut self, own: &str) -> Id {
        let id = self.bound(own);
        self.agree(id, Command::Listen(1), own);
        id
    }

    fn connecting(&mut self, to: &str) -> Id {
        let family = if to.starts_with('[') { Family::V6 } else { Family::V4 };
        let id = self.0.open(family, Kind::Stream);
        self.0.set_option(id, NODELAY, 1).unwrap();
        assert_eq!(self.0.connect(id, ip(to)), Err(EINPROGRESS));
        id
    }
}

#[test]
fn a_program_joins_once_and_only_without_sockets() {
    let mut sockets = Sockets::new(Split::new(Script::default()));
    let early = sockets.open(Family::V4, Kind::Stream);
    assert!(!sockets.join(Box::<Script>::default()));
    sockets.close(early);
    assert!(sockets.join(Box::<Script>::default()));
    assert!(!sockets.join(Box::<Script>::default()));
    let late = sockets.open(Family::Unix, Kind::Stream);
    assert_ne!(sockets.backend.helper.heard.last().unwrap().0, early);
    sockets.close(late);
}

#[test]
fn the_host_hears_nothing_of_the_stacks_sockets() {
    let mut world = World::new();
    for to in [REMOTE, "0.0.0.0:9", "[2001:db8::1]:9", "[::ffff:127.0.0.1]:9"] {
        let id = world.connecting(to);
        world.0.close(id);
    }
    let unused = world.0.open(Family::V4, Kind::Stream);
    world.0.close(unused);
    for (family, server) in [(Family::V4, "127.0.0.1:53"), (Family::V6, "[::ffff:127.0.0.1]:53")] {
        let resolver = world.0.open(family, Kind::Datagram);
        world.0.ask(resolver, Command::Bind(ip(server))).unwrap();
        world.0.send(resolver, b"a name", Some(ip(server))).unwrap();
        world.0.connect(resolver, ip(server)).unwrap();
    }
    world.0.ask(NO_SOCKET, Command::Interfaces).unwrap();
    let wildcard = world.0.open(Family::V4, Kind::Stream);
    world.0.ask(wildcard, Command::Bind(ip("0.0.0.0:80"))).unwrap();
    assert_eq!(world.host_heard(), []);

    // Nor does it learn how many there were.
    let local = world.connecting(LOCAL);
    world.0.close(local);
    let commands = [
        Command::Open(Family::V4, Kind::Stream),
        Command::SetOption(NODELAY, 1),
        Command::Connect(ip(LOCAL)),
        Command::Close { consumed: 0 },
    ];
    assert_eq!(world.host_heard(), commands.map(|command| (1, command)));
}

#[test]
fn a_socket_on_loopback_cannot_turn_to_the_network() {
    let mut world = World::new();
    let stream = world.bound(LOCAL);
    world.0.ask(stream, Command::Bind(ip("0.0.0.0:9"))).unwrap();
    world.0.pump().unwrap();
    assert_eq!(world.0.take_answer(), Some(Err(EINVAL)));
    assert_eq!(world.0.connect(stream, ip(REMOTE)), Err(EINPROGRESS));
    world.0.pump().unwrap();
    assert_eq!(world.0.connect(stream, ip(REMOTE)), Err(ENETUNREACH));
    assert_eq!(world.host_heard(), []);

    let other = world.bound(LOCAL);
    assert_eq!(world.0.connect(other, ip(REMOTE)), Err(EINPROGRESS));
    assert_eq!(world.host_says(3, connected(LOCAL), 0), Err(Fault::State));
    assert_eq!(world.host_heard(), []);
}

#[test]
fn the_host_cannot_touch_the_stacks_sockets() {
    let mut world = World::new();
    let (outgoing, listener) = (world.connecting(REMOTE), world.listener("0.0.0.0:9"));
    world.stack_says(outgoing, connected(REMOTE), 0);
    world.stack_says(listener, accepted(2, REMOTE, REMOTE), 0);
    let (incoming, _) = world.0.accept(listener).unwrap();
    for id in [outgoing, incoming] {
        world.host_says(id, Event::Data, 5).unwrap();
        world.host_says(id, Event::End, 0).unwrap();
        assert_eq!(world.0.receive(id, &mut [0; 9], false), Err(EAGAIN));
    }
    world.host_says(listener, accepted(4, LOCAL, LOCAL), 0).unwrap();
    assert_eq!(world.0.accept(listener), Err(EAGAIN));
    assert_eq!(world.host_heard(), [(4, Command::Reject)]);
}

#[test]
fn both_sides_accept_under_the_same_number() {
    let mut world = World::new();
    let (local, remote) = (world.listener(LOCAL), world.listener(REMOTE));
    world.host_says(1, accepted(2, LOCAL, LOCAL), 0).unwrap();
    world.stack_says(remote, accepted(2, REMOTE, REMOTE), 0);
    let [local, remote] = [local, remote].map(|listener| world.0.accept(listener).unwrap().0);
    world.host_says(2, Event::Data, 3).unwrap();
    assert_eq!([local, remote].map(|id| world.0.available(id)), [Ok(3), Ok(0)]);
    world.0.send(remote, b"secret", None).unwrap();
    world.0.send(local, b"public", None).unwrap();
    assert_eq!(world.host_heard(), [(2, Command::Send)]);
}

#[test]
fn the_host_cannot_pose_as_the_network() {
    let mut world = World::new();
    let listener = world.listener(LOCAL);
    for (id, local, peer) in [(2, LOCAL, REMOTE), (4, REMOTE, LOCAL)] {
        world.host_says(1, accepted(id, local, peer), 0).unwrap();
        assert_eq!(world.0.accept(listener), Err(EAGAIN));
        let replies = [(id, Command::Reject), (1, Command::Consumed(CONNECTION_COST))];
        assert_eq!(world.host_heard(), replies);
    }
    assert_eq!(world.host_says(1, Event::Datagram(ip(REMOTE)), 5), Err(Fault::State));

    world.connecting(LOCAL);
    assert_eq!(world.host_says(3, connected(REMOTE), 0), Err(Fault::Address));
    world.0.ask(listener, Command::LocalAddress).unwrap();
    assert_eq!(world.host_says(1, named(REMOTE), 0), Err(Fault::Address));
    assert_eq!(world.host_says(1, accepted(1 << 63 | 6, LOCAL, LOCAL), 0), Err(Fault::Id));
    world.0.ask(NO_SOCKET, Command::Interfaces).unwrap();
    let interface = Event::Interface([192, 0, 2, 1].into(), 0);
    assert_eq!(world.host_says(NO_SOCKET, interface, 0), Err(Fault::State));
}

#[test]
fn a_stack_that_has_filled_its_windows_leaves_the_helper_its_own() {
    let mut world = World::new();
    for _ in 0..SHARED / MAX + 20 {
        let id = world.connecting(REMOTE);
        world.stack_says(id, connected(REMOTE), 0);
        (0..MAX / MAX_PAYLOAD).for_each(|_| world.stack_says(id, Event::Data, MAX_PAYLOAD));
    }
    world.connecting(LOCAL);
    world.host_says(1, connected(LOCAL), 0).unwrap();
    assert_eq!(world.host_says(1, Event::Data, MAX_PAYLOAD), Ok(()));
}

#[test]
fn the_stack_cannot_touch_the_helpers_sockets() {
    let mut world = World::new();
    let (listener, outgoing) = (world.listener(LOCAL), world.connecting(LOCAL));
    world.host_says(1, accepted(2, LOCAL, LOCAL), 0).unwrap();
    world.host_says(3, connected(LOCAL), 0).unwrap();
    let (incoming, _) = world.0.accept(listener).unwrap();
    for id in [outgoing, incoming] {
        world.stack_says(id, Event::Data, 5);
        world.stack_says(id, Event::End, 0);
        assert_eq!(world.0.receive(id, &mut [0; 9], false), Err(EAGAIN));
    }
    world.stack_says(listener, accepted(2, REMOTE, REMOTE), 0);
    assert_eq!(world.0.accept(listener), Err(EAGAIN));
    world.0.ask(listener, Command::LocalAddress).unwrap();
    assert!(!world.0.is_asking_stack());
    world.stack_says(listener, named(REMOTE), 0);
    assert_eq!(world.0.take_answer(), None);
}

#[test]
fn the_stack_cannot_pose_as_this_machine() {
    let mut world = World::new();
    let (listener, outgoing) = (world.listener("0.0.0.0:9"), world.connecting(REMOTE));
    let resolver = world.0.open(Family::V6, Kind::Datagram);
    world.0.ask(listener, Command::LocalAddress).unwrap();
    assert!(world.0.is_asking_stack());
    for (id, event) in [
        (listener, accepted(2, REMOTE, LOCAL)),
        (listener, accepted(4, LOCAL, REMOTE)),
        (listener, named(LOCAL)),
        (outgoing, connected(LOCAL)),
        (resolver, Event::Datagram(ip("[::1]:53"))),
        (resolver, Event::Datagram(ip("[::ffff:127.0.0.1]:53"))),
    ] {
        assert_eq!(world.stack_tries(id, event, 0), Err(Fault::Address));
    }
    let under_helpers_id = accepted(1 << 63 | 6, REMOTE, REMOTE);
    assert_eq!(world.stack_tries(listener, under_helpers_id, 0), Err(Fault::Id));
    let datagram = Event::Datagram(ip("[2001:db8::1]:53"));
    assert_eq!(world.stack_tries(resolver, datagram, MAX_PAYLOAD + 1), Err(Fault::Frame));
}
