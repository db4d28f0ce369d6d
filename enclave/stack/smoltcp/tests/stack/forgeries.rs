//! Packets that must be refused.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use libc::{EAGAIN, ECONNRESET, EHOSTUNREACH};
use smoltcp::wire::{Ipv4Packet, TcpControl, TcpRepr};
use tunic_sockets_core::Address;
use tunic_sockets_core::message::Kind;
use tunic_stack_core::Stack;

use crate::host::{Host, v4, v6};
use crate::stranger::{PORT, Stranger, complaint, datagram, segments};

#[test]
fn only_an_exact_reset_counts() {
    let (mut host, id, peer) = Stranger::connected();
    let reset =
        |offset| TcpRepr { seq_number: peer.seq + offset, ..peer.segment(TcpControl::Rst, &[]) };
    assert_eq!(peer.send(&mut host, &reset(1 << 20)), []);
    let challenge = peer.send(&mut host, &reset(1))[0];
    assert_eq!((challenge.control, challenge.ack_number), (TcpControl::None, Some(peer.seq)));
    assert_eq!(peer.send(&mut host, &reset(2)), [], "one challenge a second");
    assert_eq!(host.read(id), Err(EAGAIN));
    peer.send(&mut host, &reset(0));
    assert_eq!(host.read(id), Err(ECONNRESET));
}

#[test]
fn a_bare_syn_does_not_prepare_a_connect_for_a_reset() {
    let (mut host, mut peer) = (Host::new(1, 1), Stranger::new(0));
    let id = host.connect(peer.address);
    let syn = segments(&host.output())[0];
    peer.target.set_port(syn.src_port);
    let mut forger = Stranger { seq: peer.seq + 12_345, ..peer };
    assert_eq!(forger.say(&mut host, TcpControl::Syn, &[]), []);
    forger.say(&mut host, TcpControl::Rst, &[]);
    assert_eq!(host.error(id), 0);

    let answer =
        TcpRepr { ack_number: Some(syn.seq_number + 1), ..peer.segment(TcpControl::Syn, &[]) };
    assert_eq!(peer.send(&mut host, &answer)[0].ack_number, Some(peer.seq + 1));
}

#[test]
fn challenges_to_one_connection_leave_anothers_alone() {
    let (mut host, _, first) = Stranger::connected();
    let mut second = Stranger::new(1);
    second.shake_hands(&mut host);
    for peer in [first, second] {
        let challenges = peer.send(&mut host, &peer.segment(TcpControl::Syn, &[]));
        assert_eq!((challenges[0].control, challenges.len()), (TcpControl::None, 1));
    }
    assert_eq!(host.counters().connections, 2);
}

#[test]
fn data_needs_a_plausible_acknowledgement() {
    let (mut host, id, peer) = Stranger::connected();
    host.sockets.send(id, &[0; 50_000], None).unwrap();
    host.output();
    // Written but not yet sent, never written, and older than any window.
    for ack in [peer.ack + 40_000, peer.ack + (1 << 30), peer.ack - (1 << 24)] {
        peer.send(
            &mut host,
            &TcpRepr { ack_number: Some(ack), ..peer.segment(TcpControl::Psh, b"x") },
        );
        assert_eq!(host.read(id), Err(EAGAIN));
    }
    peer.send(&mut host, &peer.segment(TcpControl::Psh, b"x"));
    assert_eq!(host.read(id).unwrap(), b"x");
}

#[test]
fn a_fin_beyond_the_window_does_not_cut_the_stream_short() {
    let (mut host, id, mut peer) = Stranger::connected();
    host.sockets.backend.input(&peer.wrap(&peer.segment(TcpControl::None, &[0; 60_000])));
    peer.seq += 60_000;
    peer.say(&mut host, TcpControl::Fin, &[0; 6000]);
    assert_eq!(host.read(id).unwrap().len(), 0xffff);
    assert_eq!(host.read(id), Err(EAGAIN));
}

#[test]
fn nothing_follows_a_fin() {
    let (mut host, id, mut peer) = Stranger::connected();
    host.sockets.backend.input(&peer.wrap(&peer.segment(TcpControl::Fin, b"all")));
    peer.seq += 4;
    peer.say(&mut host, TcpControl::Psh, b"more");
    assert_eq!([host.read(id).unwrap(), host.read(id).unwrap()], [&b"all"[..], b""]);
}

#[test]
fn sack_blocks_outside_the_flight_cause_no_retransmission() {
    let (mut host, id, peer) = Stranger::connected();
    host.sockets.send(id, &[0; 5000], None).unwrap();
    host.output();
    for (from, to) in [(1, 9000), (4000, 100), (-9000, 4000)] {
        let edges = [from, to].map(|at| peer.ack.0.wrapping_add(at) as u32);
        let sack_ranges = [Some(edges.into()), None, None];
        let ack = TcpRepr { sack_ranges, ..peer.segment(TcpControl::None, &[]) };
        assert_eq!(peer.send(&mut host, &ack), []);
    }
}

#[test]
fn an_icmp_error_must_quote_the_flight_and_ends_only_a_handshake() {
    let (mut host, standing, _) = Stranger::connected();
    host.sockets.send(standing, b"x", None).unwrap();
    let connecting = host.connect((v4(9), 80).into());
    let packets = host.output();
    for packet in &packets {
        let mut guess = packet.clone();
        guess[25] ^= 1;
        host.sockets.backend.input(&complaint(&guess, [3, 1], 0));
    }
    assert_eq!((host.error(connecting), host.counters().dropped_packets), (0, 2));
    packets.iter().for_each(|packet| host.sockets.backend.input(&complaint(packet, [3, 1], 0)));
    assert_eq!([host.error(standing), host.error(connecting)], [0, EHOSTUNREACH]);
}

#[test]
fn damaged_and_misaddressed_packets_are_dropped_and_counted() {
    let (mut host, peer) = (Host::new(1, 1), Stranger::new(0));
    host.listen(peer.target, 1);
    let syn = |from: IpAddr, to: IpAddr| {
        let peer = Stranger { address: (from, 1).into(), target: (to, PORT).into(), ..peer };
        peer.wrap(&peer.segment(TcpControl::Syn, &[]))
    };
    let good = syn(v4(9), v4(1));
    let mut bad = vec![syn(v4(9), v4(2)), syn(v4(1), v4(1)), syn(v6(9), v6(2))];
    for from in [
        "127.0.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "255.255.255.255",
        "::1",
        "ff02::1",
        "::ffff:192.0.2.9",
    ] {
        let from: IpAddr = from.parse().unwrap();
        bad.push(syn(from, if from.is_ipv4() { v4(1) } else { v6(1) }));
    }
    bad.extend((0..good.len()).map(|len| good[..len].to_vec()));
    bad.extend((0..good.len()).map(|at| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat()));
    let mut fragment = Ipv4Packet::new_unchecked(good.clone());
    fragment.set_more_frags(true);
    fragment.fill_checksum();
    bad.push(fragment.into_inner());

    bad.iter().for_each(|packet| host.sockets.backend.input(packet));
    assert_eq!((host.output().len(), host.counters().dropped_packets), (0, bad.len() as u64));
    // The tunnel may pad.
    host.sockets.backend.input(&[&good[..], &[0xff; 15]].concat());
    assert_eq!(host.output().len(), 1);
}

#[test]
fn a_connected_udp_socket_hears_only_its_peer_and_a_closed_port_says_nothing() {
    let mut host = Host::new(1, 1);
    let [ours, resolver]: [SocketAddr; 2] = [(v4(1), 5000).into(), (v4(9), 53).into()];
    let id = host.bind(ours, Kind::Datagram).unwrap();
    host.sockets.connect(id, Address::Ip(resolver)).unwrap();
    host.sockets.backend.input(&datagram((v4(9), 54).into(), ours, b"forged"));
    host.sockets.backend.input(&datagram((v4(8), 53).into(), ours, b"forged"));
    host.sockets.backend.input(&datagram(resolver, (v4(1), 5001).into(), b"probe"));
    host.sockets.backend.input(&datagram(resolver, ours, b"answer"));
    assert_eq!(host.read(id).unwrap(), b"answer");
    assert_eq!((host.read(id), host.output().len()), (Err(EAGAIN), 0));
}

#[test]
fn ports_and_sequence_numbers_follow_the_seed_and_no_pattern() {
    let syns = |seed| {
        let mut host = Host::new(1, seed);
        (0..200).for_each(|_| _ = host.connect((v4(9), 80).into()));
        segments(&host.output())
    };
    let (first, second) = (syns(1), syns(2));
    let port = |syn: &TcpRepr| i32::from(syn.src_port);
    for (field, spread) in
        [(&port as &dyn Fn(&TcpRepr) -> i32, 50_000), (&|syn| syn.seq_number.0, 1 << 31)]
    {
        let values: Vec<_> = first.iter().map(field).collect();
        let steps: HashSet<_> = values.windows(2).map(|two| two[1].wrapping_sub(two[0])).collect();
        assert!(steps.len() > 190);
        assert!(values.iter().max().unwrap().abs_diff(*values.iter().min().unwrap()) > spread);
        assert!(second.iter().map(field).zip(values).all(|(a, b)| a != b));
    }
}

#[test]
fn sequence_numbers_of_one_flow_rise_with_time() {
    let first_seq = |millis| {
        let (mut host, mut peer) = (Host::new(1, 1), Stranger::new(0));
        host.listen(peer.target, 1);
        host.advance(Duration::from_millis(millis));
        peer.knock(&mut host).unwrap().seq_number
    };
    assert_eq!(first_seq(1) - first_seq(0), 16_000);
}
