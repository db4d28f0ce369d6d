//! The socket calls, against the default stack and against mTCP itself.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use libc::{EADDRINUSE, EADDRNOTAVAIL, EAGAIN, ECONNREFUSED, ENETUNREACH, EOPNOTSUPP, ETIMEDOUT};
use tunic_sockets_core::message::{Family, Kind};
use tunic_sockets_core::{Address, Command, Id};
use tunic_stack_core::stack::Settings;

use crate::rig::{PORT, Rig, answer_to, at, settings};
use crate::segment::{ACK, FIN, OWN, PEER, RST};

/// Carries packets both ways for 5 ms. It loses every `lose`th, and swaps some of the others.
fn carry(rigs: &mut [Rig; 2], carried: &mut usize, lose: usize) {
    for from in [0, 1] {
        let mut packets = rigs[from].packets();
        packets.chunks_exact_mut(7).for_each(|some| some.swap(2, 4));
        let now = rigs[1 - from].now + Duration::from_millis(5);
        rigs[1 - from].advance(now);
        for packet in packets {
            *carried += 1;
            if *carried % lose != 0 {
                rigs[1 - from].stack().input(&packet);
            }
        }
    }
}

fn error_of(rig: &mut Rig, id: Id) -> Option<i32> {
    rig.segments();
    rig.sockets.own_option(id, (libc::SOL_SOCKET, libc::SO_ERROR))
}

#[test]
fn both_directions_stay_intact_under_loss_and_reordering() {
    let message: Vec<u8> = (0..1_000_000_u32).map(|n| (n % 251) as u8).collect();
    for (server, address) in [(0, OWN), (1, PEER)] {
        let (mut rigs, mut carried) = ([Rig::seeded(1), Rig::peer()], 0);
        let listener = rigs[server].listen();
        let mut ids = [rigs[1 - server].connect(address); 2];
        (0..3).for_each(|_| carry(&mut rigs, &mut carried, 37));
        ids[server] = rigs[server].sockets.accept(listener).unwrap().0;

        let (mut sent, mut received) = ([0; 2], [Vec::new(), Vec::new()]);
        while received.iter().any(|bytes| bytes.len() < message.len()) {
            assert!(rigs[0].now < Duration::from_secs(300), "stalled after {sent:?}");
            for (side, rig) in rigs.iter_mut().enumerate() {
                sent[side] +=
                    rig.sockets.send(ids[side], &message[sent[side]..], None).unwrap_or(0);
                received[side].extend(rig.receive(ids[side]).unwrap_or_default());
            }
            carry(&mut rigs, &mut carried, 37);
        }
        assert!(received.iter().all(|bytes| *bytes == message));
        assert!(rigs[0].counters().retransmissions > 0);
    }
}

#[test]
fn it_reaches_its_own_address_and_delivers_after_a_close() {
    let (mut rig, listener) = Rig::listening();
    let client = rig.connect(OWN);
    assert!(rig.packets().is_empty());
    let (server, from) = rig.sockets.accept(listener).unwrap();
    assert_eq!(Some(from), rig.sockets.local_address(client));
    assert_eq!(rig.sockets.send(client, &[7; 200_000], None), Ok(200_000));
    rig.sockets.close(client);
    assert!(rig.packets().is_empty());
    assert_eq!(rig.receive(server).unwrap(), [7; 200_000]);
    assert_eq!(rig.receive(server).unwrap(), []);
    rig.sockets.close(server);
    rig.wait(1000);
    assert_eq!(rig.counters().connections, 0);
}

#[test]
fn an_idle_connection_lasts_and_needs_no_wake_up() {
    let (mut rig, id, peer) = Rig::connected();
    assert_eq!(rig.stack().deadline(), None);
    // mTCP's clock wraps around in this time.
    for _ in 0..60 {
        assert!(rig.wait(86_400_000).is_empty());
    }
    assert_eq!(rig.send(id, 5)[0].seq, peer.ack);
    assert_eq!(rig.wait(500)[0].seq, peer.ack);
}

#[test]
fn a_failed_connect_says_why() {
    let mut rig = Rig::seeded(1);
    let refused = rig.connect(PEER);
    let peer = answer_to(&rig.segments()[0]);
    rig.exchange(&peer.with_flags(RST | ACK));
    assert_eq!(error_of(&mut rig, refused), Some(ECONNREFUSED));
    let unanswered = rig.connect(PEER);
    rig.wait(30_000);
    assert_eq!(error_of(&mut rig, unanswered), Some(ETIMEDOUT));
    let to_group = rig.connect(Ipv4Addr::new(224, 0, 0, 1));
    assert_eq!(error_of(&mut rig, to_group), Some(ENETUNREACH));
}

#[test]
fn a_bind_needs_its_own_address_and_a_free_port() {
    let (mut rig, _) = Rig::listening();
    let id = rig.sockets.open(Family::V4, Kind::Stream);
    assert_eq!(rig.ask(id, Command::Bind(at(PEER, 81))), Err(EADDRNOTAVAIL));
    assert_eq!(rig.ask(id, Command::Bind(at(OWN, PORT))), Err(EADDRINUSE));
    rig.ask(id, Command::Bind(at(OWN, 81))).unwrap();
    rig.sockets.connect(id, at(PEER, PORT)).unwrap_err();
    assert_eq!(rig.segments()[0].from, 81);
}

#[test]
fn a_shutdown_ends_the_stream_and_a_later_read_fails() {
    let (mut rig, id, _) = Rig::connected();
    rig.sockets.send(id, b"last", None).unwrap();
    rig.sockets.shutdown(id, false, true).unwrap();
    let sent = rig.segments();
    assert_eq!((&sent[0].data[..], sent[1].flags), (&b"last"[..], FIN | ACK));
    assert_eq!(rig.receive(id), Err(EOPNOTSUPP));
}

#[test]
fn a_close_that_leaves_data_unread_resets() {
    let (mut rig, id, peer) = Rig::connected();
    rig.exchange(&peer.with_data(0, b"unread"));
    rig.sockets.close(id);
    assert_eq!(rig.segments()[0].flags, RST | ACK);
}

#[test]
fn kist_learns_what_is_in_flight_and_what_waits() {
    let (mut rig, id, _) = Rig::connected();
    rig.send(id, 5000);
    rig.sockets.figures(id, true).unwrap();
    rig.segments();
    let figures = rig.sockets.figures(id, false).unwrap();
    assert_eq!((figures.cwnd, figures.unacked, figures.mss, figures.notsent), (2, 2, 1000, 3000));
}

#[test]
fn the_default_stack_carries_udp() {
    let mut rigs = [Rig::seeded(1), Rig::peer()];
    let ids = rigs.each_mut().map(|rig| rig.sockets.open(Family::V4, Kind::Datagram));
    rigs[1].ask(ids[1], Command::Bind(at(PEER, 53))).unwrap();
    rigs[0].sockets.send(ids[0], b"query", Some(at(PEER, 53))).unwrap();
    carry(&mut rigs, &mut 0, usize::MAX);
    let (from, _) = rigs[1].sockets.receive(ids[1], &mut [], false).unwrap().datagram.unwrap();
    assert_eq!(rigs[0].receive(ids[0]), Err(EAGAIN));
    rigs[1].sockets.send(ids[1], b"answer", Some(from)).unwrap();
    (0..2).for_each(|_| carry(&mut rigs, &mut 0, usize::MAX));
    assert_eq!(rigs[0].receive(ids[0]).unwrap(), b"answer");
}

#[test]
fn ipv6_and_a_second_mtcp_are_refused() {
    let mut rig = Rig::seeded(1);
    let address = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);
    let id = rig.sockets.open(Family::V6, Kind::Stream);
    rig.sockets.connect(id, Address::Ip(SocketAddr::new(address.into(), PORT))).unwrap_err();
    assert_eq!(error_of(&mut rig, id), Some(ENETUNREACH));
    let refusal = |settings| tunic_stack_mtcp::start(&settings).err().unwrap();
    assert!(refusal(Settings { ipv6: Some(address), ..settings(OWN, 1) }).contains("no IPv6"));
    assert!(refusal(settings(OWN, 1)).contains("only one"));
}

#[test]
fn sockets_beyond_the_limits_are_refused() {
    let mut rig = Rig::seeded(1);
    let mut listen = || {
        let id = rig.sockets.open(Family::V4, Kind::Stream);
        rig.ask(id, Command::Listen(1)).err()
    };
    assert!((0..256).all(|_| listen().is_none()));
    assert_eq!(listen(), Some(libc::ENFILE));

    let ids: Vec<_> = (0..=16_384).map(|_| rig.connect(PEER)).collect();
    assert_eq!(rig.segments().len(), 16_384);
    assert_eq!(error_of(&mut rig, ids[16_384]), Some(libc::ENFILE));
    rig.sockets.close(ids[0]);
    let id = rig.connect(PEER);
    assert_eq!(error_of(&mut rig, id), Some(0));
}
