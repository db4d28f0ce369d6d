//! A node's wire against a gateway in memory, with the test as the host between them.

#![allow(clippy::unwrap_used)]

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use boringtun::noise::rate_limiter::RateLimiter;
use boringtun::noise::{Tunn, TunnResult};
use tunic_sockets_core::join::{DROP_REASONS, Settings, StackName};
use tunic_sockets_core::{Backend, Command, Event, Fault, Id};
use tunic_stack_core::Stack;
use tunic_stack_core::packets::{MAX_PACKET, Memory, Port, SLOTS};
use tunic_stack_core::settings::DEFAULT_MTU;
use tunic_stack_core::stack::Counters;
use tunic_stack_core::wire::{SESSION_LIFETIME, Wire};
use tunic_stack_wireguard::{WireGuard, public_key};

const NODE_SECRET: [u8; 32] = [1; 32];
const GATEWAY_SECRET: [u8; 32] = [2; 32];
const NODE: [u8; 4] = [192, 0, 2, 2];
const PEER: [u8; 4] = [198, 51, 100, 1];

/// A stack that only queues packets.
#[derive(Clone, Default)]
struct Queues {
    received: Arc<Mutex<Vec<Vec<u8>>>>,
    to_send: Arc<Mutex<VecDeque<Vec<u8>>>>,
}

impl Backend for Queues {
    fn submit(&mut self, _: Id, _: &Command, _: &[u8]) {}

    fn refresh(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn next(&mut self, _: &mut Vec<u8>) -> Result<Option<(Id, Event)>, Fault> {
        Ok(None)
    }
}

impl Stack for Queues {
    fn advance(&mut self, _: Duration) {}

    fn input(&mut self, packet: &[u8]) {
        self.received.lock().unwrap().push(packet.into());
    }

    fn output(&mut self, to: &mut [u8]) -> Option<usize> {
        let packet = self.to_send.lock().unwrap().pop_front()?;
        to[..packet.len()].copy_from_slice(&packet);
        Some(packet.len())
    }

    fn deadline(&self) -> Option<Duration> {
        None
    }

    fn has_events(&self) -> bool {
        false
    }

    fn counters(&self) -> Counters {
        Counters::default()
    }
}

fn settings(gateway_key: [u8; 32]) -> Settings {
    let (ipv4, stack) = (Some(NODE.into()), StackName::Smoltcp);
    Settings { gateway_key, ipv4, ipv6: None, mtu: DEFAULT_MTU, stack }
}

fn gateway(secret: [u8; 32]) -> Tunn {
    let unlimited = Arc::new(RateLimiter::new(&public_key(&secret).into(), u64::MAX));
    Tunn::new(secret.into(), public_key(&NODE_SECRET).into(), None, None, 1, Some(unlimited))
}

fn packet(from: [u8; 4], to: [u8; 4], len: u16) -> Vec<u8> {
    let mut packet = [&[0x45, 0][..], &len.to_be_bytes(), &[0; 8], &from, &to].concat();
    packet.resize(len.into(), 0xaa);
    packet
}

fn message(result: TunnResult) -> Option<Vec<u8>> {
    if let TunnResult::WriteToNetwork(message) = result { Some(message.into()) } else { None }
}

struct World {
    wire: Wire<'static>,
    stack: Queues,
    host: Port<'static>,
    gateway: Tunn,
    /// What the host's clock shows, in seconds.
    clock: u64,
}

impl World {
    fn new() -> Self {
        let (memory, stack) = (Box::leak(Memory::zeroed()), Queues::default());
        let tunnel = WireGuard::new(&NODE_SECRET, &settings(public_key(&GATEWAY_SECRET))).unwrap();
        let port = Port::enclave(memory, 9);
        let wire = Wire::new(Box::new(stack.clone()), Box::new(tunnel), port, DEFAULT_MTU);
        let (host, gateway) = (Port::forwarder(memory), gateway(GATEWAY_SECRET));
        Self { wire, stack, host, gateway, clock: 1_000_000 }
    }

    fn joined() -> Self {
        let mut world = Self::new();
        world.converse();
        assert_eq!(world.counter("handshakes"), Some(1));
        world
    }

    fn counter(&self, name: &str) -> Option<u64> {
        let totals = self.wire.totals(Duration::ZERO);
        let left = Some(Duration::from_nanos(totals.session_end)).filter(|it| !it.is_zero());
        match name {
            "handshakes" => Some(totals.handshakes),
            "handshake_age_seconds" => left.map(|left| (SESSION_LIFETIME - left).as_secs()),
            _ => {
                let reason = name.strip_prefix("dropped_")?;
                Some(totals.dropped[DROP_REASONS.iter().position(|it| *it == reason)?])
            }
        }
    }

    /// Gives the node a round with these messages, and returns what it sends.
    fn round(&mut self, messages: &[Vec<u8>]) -> Vec<Vec<u8>> {
        messages.iter().for_each(|message| self.host.send(message));
        self.host.publish();
        self.wire.advance(Duration::from_secs(self.clock));
        self.wire.receive();
        self.wire.transmit();
        self.host.start_batch(SLOTS).unwrap();
        let mut message = Vec::new();
        std::iter::from_fn(|| self.host.receive(&mut message).map(|_| message.clone())).collect()
    }

    /// Forwards honestly until both are silent, and returns all that the node has sent.
    fn converse(&mut self) -> Vec<Vec<u8>> {
        let (mut all, mut replies, buffer) = (Vec::new(), Vec::new(), &mut [0; MAX_PACKET]);
        loop {
            let sent = self.round(&replies);
            let answer = |sent: &Vec<u8>| message(self.gateway.decapsulate(None, sent, buffer));
            replies = sent.iter().filter_map(answer).collect();
            all.extend(sent);
            if replies.is_empty() {
                return all;
            }
        }
    }

    fn sealed(&mut self, packet: &[u8]) -> Vec<u8> {
        message(self.gateway.encapsulate(packet, &mut [0; MAX_PACKET])).unwrap()
    }

    fn queue(&self, len: u16) {
        self.stack.to_send.lock().unwrap().push_back(packet(NODE, PEER, len));
    }

    fn received(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.stack.received.lock().unwrap())
    }

    fn assert_drops(&mut self, message: Vec<u8>, counter: &str) {
        let before = self.counter(counter).unwrap();
        assert!(self.round(&[message]).is_empty());
        assert!(self.received().is_empty());
        assert_eq!(self.counter(counter), Some(before + 1), "{counter}");
    }
}

#[test]
fn packets_wait_for_the_handshake_and_leave_padded() {
    let mut world = World::new();
    world.queue(33);
    assert_eq!(world.converse().iter().map(Vec::len).collect::<Vec<_>>(), [148, 32, 32 + 48]);
    for (len, padded) in [(1420, 1420), (1409, 1420), (48, 48), (21, 32)] {
        world.queue(len);
        let (sent, mut plain) = (world.round(&[]).remove(0), [0xff; MAX_PACKET]);
        assert_eq!(sent.len(), 32 + padded);
        world.gateway.decapsulate(None, &sent, &mut plain);
        let (content, padding) = plain[..padded].split_at(len.into());
        assert_eq!(content, packet(NODE, PEER, len));
        assert!(padding.iter().all(|byte| *byte == 0));
    }
}

#[test]
fn a_change_to_any_byte_is_refused_and_so_is_a_replay() {
    let mut world = World::joined();
    let inner = packet(PEER, NODE, 40);
    let good = world.sealed(&inner);
    for at in 0..good.len() {
        let mut altered = good.clone();
        altered[at] ^= 0x10;
        world.assert_drops(altered, if at < 4 { "dropped_plain" } else { "dropped_altered" });
    }
    world.round(std::slice::from_ref(&good));
    assert_eq!(world.received(), [&inner[..]]);
    world.assert_drops(good[..31].into(), "dropped_malformed");
    world.assert_drops(good, "dropped_replayed");
    world.assert_drops(inner, "dropped_plain");
    world.assert_drops(Vec::new(), "dropped_malformed");
    world.assert_drops([&[4, 0, 0, 0][..], &[0; MAX_PACKET - 4]].concat(), "dropped_altered");
}

#[test]
fn the_gateway_cannot_pose_as_loopback_or_as_the_node() {
    let mut world = World::joined();
    for (from, to) in [(PEER, PEER), ([127, 0, 0, 1], NODE), (NODE, NODE), ([224, 0, 0, 1], NODE)] {
        let message = world.sealed(&packet(from, to, 40));
        world.assert_drops(message, "dropped_misaddressed");
    }
    let cut = world.sealed(&packet(PEER, NODE, 40)[..30]);
    world.assert_drops(cut, "dropped_malformed");
}

#[test]
fn only_the_gateway_gets_a_handshake_and_each_once() {
    assert!(WireGuard::new(&NODE_SECRET, &settings([0; 32])).is_none());
    let (mut world, buffer) = (World::joined(), &mut [0; MAX_PACKET]);
    let stranger = message(gateway([3; 32]).format_handshake_initiation(buffer, true)).unwrap();
    world.assert_drops(stranger, "dropped_altered");
    let genuine = message(world.gateway.format_handshake_initiation(buffer, true)).unwrap();
    let response = world.round(std::slice::from_ref(&genuine)).remove(0);
    world.assert_drops(genuine, "dropped_replayed");
    assert_eq!(world.counter("handshakes"), Some(1));
    let first_use = message(world.gateway.decapsulate(None, &response, buffer)).unwrap();
    world.round(&[first_use]);
    assert_eq!(world.counter("handshakes"), Some(2));
}

#[test]
fn handshakes_replayed_after_a_restart_do_not_count() {
    let (mut world, buffer) = (World::new(), &mut [0; MAX_PACKET]);
    let recorded = Vec::from_iter((1..=20).map(|second| {
        mock_instant::MockClock::set_time(Duration::from_secs(second));
        message(world.gateway.format_handshake_initiation(buffer, true)).unwrap()
    }));
    for initiation in recorded {
        world.clock += 1;
        assert!(world.round(&[initiation]).iter().any(|reply| reply[0] == 2));
        assert_eq!(world.counter("handshakes"), Some(0));
        assert_eq!(world.counter("handshake_age_seconds"), None);
    }
}

#[test]
fn a_host_that_reads_cookies_is_throttled_all_the_same() {
    let (mut world, mut host, buffer) = (World::joined(), gateway([3; 32]), &mut [0; MAX_PACKET]);
    let bare = message(host.format_handshake_initiation(buffer, true)).unwrap();
    let cookie = world.round(&vec![bare; 50]).remove(0);
    assert_eq!(world.counter("dropped_altered"), Some(9));
    host.decapsulate(None, &cookie, buffer);
    let with_cookie = message(host.format_handshake_initiation(buffer, true)).unwrap();
    assert!(world.round(&vec![with_cookie.clone(); 50]).is_empty());
    assert_eq!(world.counter("dropped_altered"), Some(19));
    assert_eq!(world.counter("dropped_throttled"), Some(100 - 19));
    world.clock += 1;
    world.assert_drops(with_cookie, "dropped_altered");
}

#[test]
fn an_idle_node_always_has_fresh_keys() {
    let mut world = World::joined();
    let mut silence = 0;
    for _ in 0..600 {
        world.clock += 1;
        silence = if world.converse().is_empty() { silence + 1 } else { 0 };
        assert!(silence <= 25);
        assert!(world.counter("handshake_age_seconds").unwrap() <= 130);
    }
    assert_eq!(world.counter("handshakes"), Some(5));
}

#[test]
fn old_keys_die_and_the_node_never_gives_up() {
    let mut world = World::joined();
    let late = world.sealed(&packet(PEER, NODE, 40));
    for _ in 0..200 {
        world.clock += 6;
        world.round(&[]);
    }
    assert_eq!(world.counter("handshake_age_seconds"), None);
    world.assert_drops(late, "dropped_altered");
    world.clock += 6;
    world.converse();
    assert_eq!(world.counter("handshake_age_seconds"), Some(0));
}

#[test]
fn no_clock_makes_a_nonce_or_an_ephemeral_key_repeat() {
    let mut world = World::joined();
    let (mut seen, mut before) = (Vec::new(), world.wire.now());
    for step in [200, -200, 200, -100_000, 1, 0, 1 << 40, -(1 << 40), 130, -1].repeat(5) {
        world.clock = world.clock.wrapping_add_signed(step);
        // The same packet under the same key and nonce would give the same message.
        world.queue(40);
        for message in world.converse() {
            let secret_part = message[16..].iter().take(24).copied().collect::<Vec<_>>();
            assert!(!seen.contains(&secret_part));
            seen.push(secret_part);
        }
        assert!(world.wire.now() >= std::mem::replace(&mut before, world.wire.now()));
        assert!(world.stack.to_send.lock().unwrap().is_empty());
    }
    assert!(world.counter("handshakes").unwrap() >= 15);
}

#[test]
fn a_ring_that_is_not_read_leaves_the_packets_with_the_stack() {
    let mut world = World::joined();
    (0..SLOTS + 5).for_each(|_| world.queue(20));
    world.wire.transmit();
    assert_eq!(world.wire.patience(), Some(Duration::from_millis(1)));
    world.clock += 10;
    world.wire.advance(Duration::from_secs(world.clock));
    assert_eq!(world.wire.patience(), Some(Duration::from_millis(100)));
    assert_eq!(world.round(&[]).len() as u64, SLOTS);
    assert_eq!(world.round(&[]).len(), 5);
}

#[test]
fn a_node_that_has_sent_all_sleeps_until_the_tunnels_timers() {
    let mut world = World::joined();
    (0..100).for_each(|_| world.queue(20));
    world.round(&[]);
    assert_eq!(world.wire.fall_asleep(), Duration::from_secs(1));
}
