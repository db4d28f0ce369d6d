//! Two hosts and a simulated path between them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use fastrand::Rng;
use tunic_sockets_core::Id;
use tunic_stack_core::Stack;

use crate::host::{Host, MTU};

#[derive(Clone, Copy, Debug, Default)]
pub struct Path {
    pub delay: Duration,
    /// The chances that a packet is lost, overtaken, doubled, or has a bit flipped.
    pub loss: f64,
    pub reordering: f64,
    pub duplication: f64,
    pub damage: f64,
    /// How many packets a host may send in a millisecond, as if its ring were then full.
    pub ring: Option<usize>,
}

pub struct Network {
    /// They have the addresses 1 and 2.
    pub hosts: [Host; 2],
    pub path: Path,
    pub random: Rng,
    /// By time of arrival and serial number: the receiver and the packet.
    under_way: BTreeMap<(Duration, usize), (usize, Vec<u8>)>,
    pub packets_sent: usize,
}

impl Network {
    pub fn new(seed: u64, path: Path) -> Self {
        let mut random = Rng::with_seed(seed);
        let hosts = [1, 2].map(|number| Host::new(number, random.u8(..)));
        Self { hosts, path, random, under_way: BTreeMap::new(), packets_sent: 0 }
    }

    pub fn now(&self) -> Duration {
        self.hosts[0].now
    }

    /// Sends what the hosts have, and goes on to the next arrival or timer, `limit` at most.
    pub fn step(&mut self, limit: Duration) {
        let mut next = self.now() + limit;
        let mut buffer = [0; MTU];
        for from in 0..2 {
            self.hosts[from].pump();
            let mut room = self.path.ring.unwrap_or(usize::MAX);
            while room > 0 {
                let Some(len) = self.hosts[from].sockets.backend.output(&mut buffer) else { break };
                self.carry(1 - from, buffer[..len].to_vec());
                room -= 1;
            }
            let retry = (room == 0).then(|| self.now() + Duration::from_millis(1));
            next = retry.or(self.hosts[from].sockets.backend.deadline()).unwrap_or(next).min(next);
        }
        next = self.under_way.keys().next().map_or(next, |(time, _)| next.min(*time));
        self.hosts.iter_mut().for_each(|host| host.advance(next));
        while let Some(first) = self.under_way.first_entry().filter(|first| first.key().0 <= next) {
            let (to, packet) = first.remove();
            self.hosts[to].sockets.backend.input(&packet);
        }
        self.hosts.iter_mut().for_each(Host::pump);
    }

    pub fn wait(&mut self, time: Duration) {
        let end = self.now() + time;
        while self.now() < end {
            self.step(end - self.now());
        }
    }

    fn carry(&mut self, to: usize, mut packet: Vec<u8>) {
        if self.random.f64() < self.path.damage {
            let at = self.random.usize(..packet.len());
            packet[at] ^= 1 << self.random.u8(..8);
        }
        for _ in 0..=usize::from(self.random.f64() < self.path.duplication) {
            self.packets_sent += 1;
            let is_overtaken = self.random.f64() < self.path.reordering;
            let delay = self.path.delay * if is_overtaken { self.random.u32(2..5) } else { 1 };
            if self.random.f64() >= self.path.loss {
                self.under_way
                    .insert((self.now() + delay, self.packets_sent), (to, packet.clone()));
            }
        }
    }

    /// `count` connections from the first host to `server`, the second: both ends of each.
    pub fn connect(&mut self, server: IpAddr, count: usize) -> Vec<[Id; 2]> {
        let listener = self.hosts[1].listen((server, 80).into(), 128);
        let mut connect = |_| {
            let client = self.hosts[0].connect((server, 80).into());
            let limit = self.now() + Duration::from_secs(200);
            loop {
                assert!(self.now() < limit, "the server has given up on a handshake");
                self.step(Duration::from_secs(1));
                assert_eq!(self.hosts[0].error(client), 0);
                if let Ok((accepted, _)) = self.hosts[1].sockets.accept(listener) {
                    return [client, accepted];
                }
            }
        };
        let ends = (0..count).map(&mut connect).collect();
        self.hosts[1].sockets.close(listener);
        ends
    }
}
