//! Streams between two stacks arrive whole, whatever the path does. Time is simulated.

use std::time::Duration;

use fastrand::Rng;
use libc::EAGAIN;
use tunic_sockets_core::Id;
use tunic_stack_core::Stack;
use tunic_stack_smoltcp::limits::FIRST_WINDOW;

use crate::host::{Host, v4, v6};
use crate::network::{Network, Path};

const MS: Duration = Duration::from_millis(1);

/// One end of a connection, which sends a stream and checks the other's.
struct End<'a> {
    id: Id,
    unsent: Option<&'a [u8]>,
    expected: Option<&'a [u8]>,
    /// It reads nothing before this time, which closes the window.
    asleep_until: Duration,
}

impl End<'_> {
    fn work(&mut self, host: &mut Host, largest_write: usize) {
        while let Some(unsent) = self.unsent {
            if unsent.is_empty() {
                host.sockets.shutdown(self.id, false, true).unwrap();
                self.unsent = None;
                break;
            }
            match host.sockets.send(self.id, &unsent[..unsent.len().min(largest_write)], None) {
                Err(EAGAIN) => break,
                sent => self.unsent = Some(&unsent[sent.unwrap()..]),
            }
            host.pump();
        }
        while let Some(expected) = self.expected.filter(|_| host.now >= self.asleep_until) {
            match host.read(self.id) {
                Err(EAGAIN) => break,
                Ok(bytes) if bytes.is_empty() => assert_eq!(self.expected.take().unwrap().len(), 0),
                bytes => self.expected = Some(expected.strip_prefix(&*bytes.unwrap()).unwrap()),
            }
        }
    }

    fn is_done(&self) -> bool {
        self.unsent.is_none() && self.expected.is_none()
    }
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Rng::with_seed(0).fill(&mut bytes);
    bytes
}

fn ends<'a>([client, server]: [Id; 2], [up, down]: [&'a [u8]; 2]) -> [End<'a>; 2] {
    [(client, up, down), (server, down, up)].map(|(id, unsent, expected)| End {
        id,
        unsent: Some(unsent),
        expected: Some(expected),
        asleep_until: Duration::ZERO,
    })
}

/// Runs all transfers to their ends, and returns how long that took.
fn finish(network: &mut Network, pairs: &mut [[End; 2]], largest_write: usize) -> Duration {
    let start = network.now();
    while !pairs.as_flattened().iter().all(End::is_done) {
        assert!(network.now() < start + Duration::from_secs(3600), "a transfer is stuck");
        for pair in pairs.iter_mut() {
            pair.iter_mut()
                .zip(&mut network.hosts)
                .for_each(|(end, host)| end.work(host, largest_write));
        }
        network.step(200 * MS);
    }
    network.now() - start
}

#[test]
fn streams_survive_loss_reordering_duplication_damage_and_full_rings() {
    let noise = noise(1 << 20);
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let mut chance = || random.choice([0.0, 0.0, 0.01, 0.08]).unwrap();
        let (loss, reordering, duplication, damage) =
            (chance(), chance(), chance(), chance() / 4.0);
        let ring = random.choice([None, Some(1), Some(20)]).unwrap();
        let path =
            Path { delay: random.u32(1..150) * MS, loss, reordering, duplication, damage, ring };
        println!("seed {seed}: {path:?}");

        let mut network = Network::new(seed, path);
        let connections =
            network.connect(random.choice([v4(2), v6(2)]).unwrap(), random.usize(1..4));
        let mut stream = || {
            let longest = random.choice([1, 3000, 100_000, 900_000]).unwrap();
            &noise[random.usize(..100_000)..][..random.usize(..longest)]
        };
        let mut pairs: Vec<_> =
            connections.iter().map(|ids| ends(*ids, [stream(), stream()])).collect();
        for end in pairs.as_flattened_mut() {
            end.asleep_until = network.now() + random.choice([0, 0, 20_000]).unwrap() * MS;
        }
        finish(&mut network, &mut pairs, random.choice([514, 16_384, usize::MAX]).unwrap());

        for (at, host) in network.hosts.iter_mut().enumerate() {
            connections.iter().for_each(|ids| host.sockets.close(ids[at]));
        }
        network.wait(Duration::from_secs(200));
        for counters in network.hosts.iter().map(Host::counters) {
            assert_eq!((counters.connections, counters.buffer_bytes), (0, 0));
        }
    }
}

/// Sends `len` bytes one way over a round trip of 40 ms. Returns the round trips that it took.
fn download(loss: f64, len: usize) -> (u128, Network) {
    let mut network = Network::new(1, Path { delay: 20 * MS, ..Path::default() });
    let (ids, noise) = (network.connect(v4(2), 1)[0], noise(len));
    network.path.loss = loss;
    let time = finish(&mut network, &mut [ends(ids, [&[], &noise])], usize::MAX);
    (time.as_millis() / 40, network)
}

#[test]
fn windows_grow_with_use_and_buffers_go_when_idle() {
    let len = 16 << 20;
    let (round_trips, network) = download(0.0, len);
    assert!(round_trips < (len / FIRST_WINDOW / 6) as u128, "{round_trips}");
    assert!(network.packets_sent < len / 1380 * 11 / 10, "{}", network.packets_sent);
    for counters in network.hosts.iter().map(Host::counters) {
        assert_eq!((counters.retransmissions, counters.buffer_bytes), (0, 0));
    }
}

#[test]
fn loss_costs_about_what_it_costs_reno() {
    // Mathis et al.: at 1% loss, Reno sends 1.22 / sqrt(0.01) segments a round trip.
    let segments = 3000;
    let (round_trips, network) = download(0.01, segments * 1380);
    assert!(round_trips < segments as u128 / 10, "{round_trips}");
    assert!((15..60).contains(&network.hosts[1].counters().retransmissions));
}

#[test]
fn two_ends_that_probe_each_others_closed_windows_go_on() {
    let noise = noise(1 << 20);
    for largest_write in [514, 1001, 16_384] {
        let mut network = Network::new(1, Path { delay: 50 * MS, ..Path::default() });
        let mut pair = ends(network.connect(v4(2), 1)[0], [&noise, &noise]);
        pair.iter_mut().for_each(|end| end.asleep_until = 20_000 * MS);
        assert!(finish(&mut network, &mut [pair], largest_write) < 30_000 * MS);
    }
}

#[test]
fn idle_connections_hold_no_buffer_and_no_timer() {
    let mut network = Network::new(1, Path { delay: MS, ..Path::default() });
    for [client, server] in network.connect(v6(2), 200) {
        network.hosts[0].sockets.send(client, b"request", None).unwrap();
        network.wait(2 * MS);
        assert_eq!(network.hosts[1].read(server).unwrap(), b"request");
    }
    network.wait(Duration::from_secs(5));
    for host in &network.hosts {
        assert_eq!((host.counters().connections, host.counters().buffer_bytes), (200, 0));
        assert_eq!(host.sockets.backend.deadline(), None);
    }
}
