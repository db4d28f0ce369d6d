//! Each limit holds, and honest peers are served meanwhile.

use std::time::Duration;

use libc::EAGAIN;
use smoltcp::wire::{TcpControl, TcpRepr};
use tunic_sockets_core::message::Kind;
use tunic_sockets_core::{Id, window};
use tunic_stack_core::Stack;
use tunic_stack_smoltcp::limits::{
    ALL_BUFFERS, BUFFER, HALF_OPEN, ORPHANS, QUEUED_PACKETS, TIME_WAIT,
};

use crate::host::{Host, v4};
use crate::stranger::{PORT, Stranger, datagram, segments};

const SECOND: Duration = Duration::from_secs(1);

fn listening(backlog: i32) -> (Host, Id) {
    let mut host = Host::new(1, 1);
    let listener = host.listen((v4(1), PORT).into(), backlog);
    (host, listener)
}

fn admit(host: &mut Host, listener: Id, number: usize) -> (Id, Stranger) {
    let mut peer = Stranger::new(number);
    peer.shake_hands(host);
    (host.sockets.accept(listener).unwrap().0, peer)
}

fn flooded() -> (Host, Id) {
    let (mut host, listener) = listening(16);
    flood(&mut host);
    (host, listener)
}

/// Enough SYNs to take the last place for a handshake too.
fn flood(host: &mut Host) {
    (1..=10 * HALF_OPEN).for_each(|number| _ = Stranger::new(number).knock(host));
    assert_eq!(host.counters().connections, HALF_OPEN as u64);
}

#[test]
fn cookies_begin_at_no_fixed_count() {
    let (mut host, _) = listening(16);
    let mut gets_cookie = |number| {
        let before = host.counters().syn_cookies;
        Stranger::new(number).knock(&mut host).unwrap();
        host.counters().syn_cookies > before
    };
    assert!(!(0..HALF_OPEN / 2).any(&mut gets_cookie));
    let answers: Vec<_> = (HALF_OPEN / 2..HALF_OPEN).map(gets_cookie).collect();
    assert!(answers.windows(2).filter(|two| two[0] != two[1]).count() > 100);
}

#[test]
fn a_cookie_spends_27_bits_on_its_mac_and_grants_only_options_that_it_keeps() {
    let (mut host, listener) = flooded();
    let mut cookie =
        |number: usize| Stranger::new(50_000 + number).knock(&mut host).unwrap().seq_number.0;
    let first = cookie(0);
    assert_eq!((1..40).fold(0, |bits, number| bits | (cookie(number) ^ first)).count_ones(), 27);

    let cases = [(true, 6, true), (true, 11, true), (true, 12, false), (false, 7, false)];
    for (number, (sack_permitted, scale, is_kept)) in cases.into_iter().enumerate() {
        let mut peer = Stranger::new(60_000 + number);
        let syn = peer.segment(TcpControl::Syn, &[]);
        let syn = TcpRepr { sack_permitted, window_scale: Some(scale), ..syn };
        let answer = peer.send(&mut host, &syn)[0];
        assert_eq!(
            (answer.sack_permitted, answer.window_scale.is_some()),
            (sack_permitted, is_kept)
        );

        (peer.seq, peer.ack) = (peer.seq + 1, answer.seq_number + 1);
        peer.send(&mut host, &TcpRepr { window_len: 2, ..peer.segment(TcpControl::None, &[]) });
        let (id, _) = host.sockets.accept(listener).unwrap();
        host.sockets.set_option(id, (libc::IPPROTO_TCP, libc::TCP_NODELAY), 1).unwrap();
        host.sockets.send(id, &[0; 5000], None).unwrap();
        let sent: usize = host.output().iter().map(|packet| packet.len() - 40).sum();
        let window = if is_kept { 2 << scale } else { 2 };
        assert!(window / 2 < sent && sent <= window, "{sent} of {window}");
    }
}

#[test]
fn a_client_gets_through_a_syn_flood_with_its_options() {
    let (mut host, listener) = flooded();
    let (mut calm, mut peer) = (listening(16).0, Stranger::new(0));
    let (usual, cookie) =
        (Stranger::new(0).knock(&mut calm).unwrap(), peer.knock(&mut host).unwrap());
    assert_eq!(TcpRepr { seq_number: usual.seq_number, ..cookie }, usual);

    // A window of 100 is 12,800 bytes only if the scale has survived.
    peer.send(&mut host, &TcpRepr { window_len: 100, ..peer.segment(TcpControl::Psh, b"hello") });
    let (id, _) = host.sockets.accept(listener).unwrap();
    assert_eq!(host.read(id).unwrap(), b"hello");
    host.sockets.send(id, &[0; 20_000], None).unwrap();
    assert_eq!(host.output().iter().map(Vec::len).collect::<Vec<_>>(), [1360 + 40; 9]);

    host.wait(63 * SECOND);
    assert_eq!(host.counters().connections, 1);
}

#[test]
fn a_cookie_holds_for_one_flow_and_a_short_time() {
    let (mut host, listener) = flooded();
    let mut peer = Stranger::new(0);
    peer.knock(&mut host);
    let is_refused = |host: &mut Host, mut forger: Stranger| {
        forger.say(host, TcpControl::None, &[])[0].control == TcpControl::Rst
            && host.sockets.accept(listener) == Err(EAGAIN)
    };
    for bit in 0..32 {
        let mut forger = peer;
        forger.ack.0 ^= 1 << bit;
        assert!(is_refused(&mut host, forger));
    }
    assert!(is_refused(&mut host, Stranger { seq: peer.seq + 1, ..peer }));
    assert!(is_refused(&mut host, Stranger { address: (v4(99), 1024).into(), ..peer }));

    // A listener that has given out none takes none, even one made with its key.
    let mut calm = listening(16).0;
    assert!(is_refused(&mut calm, peer));

    host.advance(128 * SECOND);
    flood(&mut host);
    assert!(is_refused(&mut host, peer));
}

#[test]
fn a_full_backlog_ignores_handshakes_until_the_program_accepts() {
    let (mut host, listener) = listening(4);
    let mut slow = Stranger::new(9999);
    slow.knock(&mut host);
    let room = window::MAX / window::CONNECTION_COST + 5;
    (0..room).for_each(|number| Stranger::new(number).shake_hands(&mut host));
    assert_eq!(Stranger::new(room).knock(&mut host), None);
    slow.say(&mut host, TcpControl::None, &[]);

    let accept_all = |host: &mut Host| {
        std::iter::from_fn(|| host.sockets.accept(listener).ok().inspect(|_| host.pump())).count()
    };
    assert_eq!(accept_all(&mut host), room);
    slow.say(&mut host, TcpControl::None, &[]);
    assert_eq!(accept_all(&mut host), 1);
}

#[test]
fn orphans_are_few_and_short_lived() {
    let (mut host, listener) = listening(16);
    for number in 0..=ORPHANS {
        let (id, _) = admit(&mut host, listener, number);
        host.sockets.close(id);
        let expected = if number < ORPHANS { TcpControl::Fin } else { TcpControl::Rst };
        assert_eq!(segments(&host.output())[0].control, expected);
    }
    host.advance(60 * SECOND);
    assert_eq!(host.counters().connections, 0);
}

#[test]
fn an_orphan_is_not_kept_alive_by_a_closed_window() {
    let (mut host, id, peer) = Stranger::connected();
    let closed = TcpRepr { window_len: 0, ..peer.segment(TcpControl::None, &[]) };
    peer.send(&mut host, &closed);
    host.sockets.send(id, &[0; 1000], None).unwrap();
    host.sockets.close(id);
    for _ in 0..6 {
        assert_eq!(host.counters().connections, 1);
        peer.send(&mut host, &closed);
        host.wait(10 * SECOND);
    }
    assert_eq!(host.counters().connections, 0);
}

#[test]
fn time_wait_is_bounded_and_lets_a_new_connection_in() {
    let (mut host, listener) = listening(16);
    let finish = |number| {
        let (id, mut peer) = admit(&mut host, listener, number);
        host.sockets.close(id);
        host.output();
        peer.ack += 1;
        peer.send(&mut host, &peer.segment(TcpControl::Fin, &[]));
        peer
    };
    let mut peers: Vec<_> = (0..=TIME_WAIT).map(finish).collect();
    assert_eq!(host.counters().connections, 0);
    let answer = |host: &mut Host, peer: &Stranger, control| {
        peer.send(host, &peer.segment(control, &[]))[0].control
    };
    assert_eq!(answer(&mut host, &peers[0], TcpControl::Fin), TcpControl::Rst);
    assert_eq!(answer(&mut host, &peers[1], TcpControl::Fin), TcpControl::None);
    assert_eq!(answer(&mut host, &peers[1], TcpControl::Syn), TcpControl::None);
    peers[1].seq += 1000;
    assert_eq!(answer(&mut host, &peers[1], TcpControl::Syn), TcpControl::Syn);
    host.wait(60 * SECOND);
    assert_eq!(answer(&mut host, &peers[2], TcpControl::Fin), TcpControl::Rst);
}

#[test]
fn one_byte_at_the_far_end_of_the_window_gets_no_buffer() {
    let (mut host, _, mut peer) = Stranger::connected();
    peer.seq += 60_000;
    peer.say(&mut host, TcpControl::None, b"x");
    assert_eq!(host.counters().buffer_bytes, 0);
}

const FAR: usize = 1_100_000;

/// A connection whose peer has sent enough to have the largest window.
fn grown() -> (Host, Id, Stranger) {
    let (mut host, id, mut peer) = Stranger::connected();
    for _ in 0..200 {
        peer.say(&mut host, TcpControl::Psh, &[0; 30_000]);
        assert_eq!(host.read(id).unwrap().len(), 30_000);
    }
    (host, id, peer)
}

/// Sends a byte out of order, and returns the size of all buffers.
fn send_ahead(host: &mut Host, peer: Stranger, offset: usize) -> usize {
    Stranger { seq: peer.seq + offset, ..peer }.say(host, TcpControl::None, b"x");
    host.counters().buffer_bytes as usize
}

#[test]
fn a_hole_that_stays_open_loses_its_buffer() {
    for trickle in [&b""[..], b"x"] {
        let (mut host, id, mut peer) = grown();
        for _ in 0..10 {
            assert_eq!(send_ahead(&mut host, peer, FAR), BUFFER);
            peer.say(&mut host, TcpControl::Psh, trickle);
            assert_eq!(host.read(id).unwrap_or_default(), trickle);
            host.wait(SECOND);
        }
        assert_eq!(host.counters().buffer_bytes, 0);
        assert_eq!(send_ahead(&mut host, peer, FAR), 0, "it has to be paid for again");
        peer.say(&mut host, TcpControl::Psh, b"more");
        assert_eq!(host.read(id).unwrap(), b"more");
    }
}

#[test]
fn a_hole_that_is_being_filled_keeps_its_data() {
    let (mut host, id, mut peer) = grown();
    send_ahead(&mut host, peer, 36_000);
    for expected in [12_000, 12_000, 12_001] {
        host.wait(9 * SECOND);
        peer.say(&mut host, TcpControl::Psh, &[0; 12_000]);
        assert_eq!(host.read(id).unwrap().len(), expected);
    }
}

#[test]
fn a_refused_segment_has_a_buffer_enlarged_only_once() {
    let (mut host, _, peer) = grown();
    let held = send_ahead(&mut host, peer, (256 << 10) - 2);
    assert_eq!(send_ahead(&mut host, Stranger { ack: peer.ack + (1 << 30), ..peer }, FAR), held);
    // Room is made before any check, so what a sound segment does not get, no other does.
    assert_eq!(send_ahead(&mut host, peer, FAR), held);
}

#[test]
fn close_resets_a_long_queue_only_while_buffers_are_at_their_bound() {
    let (mut host, listener) = listening(16);
    let [short, long, late] = [(0, window::BASE), (1, 50_000), (2, 50_000)].map(|(number, len)| {
        let (id, _) = admit(&mut host, listener, number);
        assert_eq!(host.sockets.send(id, &vec![0; len], None), Ok(len));
        host.output();
        id
    });
    for number in 3..ALL_BUFFERS / window::BASE + 3 {
        let (_, hoarder) = admit(&mut host, listener, number);
        send_ahead(&mut host, hoarder, 16_000);
    }
    let is_reset = |host: &mut Host, id| {
        host.sockets.close(id);
        segments(&host.output()).iter().any(|segment| segment.control == TcpControl::Rst)
    };
    assert!(!is_reset(&mut host, short));
    assert!(is_reset(&mut host, long));
    host.wait(10 * SECOND);
    assert!(host.counters().buffer_bytes < BUFFER as u64);
    assert!(!is_reset(&mut host, late));
}

#[test]
fn buffers_stop_at_their_bound_and_an_honest_stream_goes_on() {
    let (mut host, listener) = listening(16);
    let (id, mut honest) = admit(&mut host, listener, 0);
    for number in 1..ALL_BUFFERS / window::BASE + 100 {
        let (_, mut hoarder) = admit(&mut host, listener, number);
        hoarder.seq += 16_000;
        hoarder.say(&mut host, TcpControl::None, b"x");
    }
    assert_eq!(host.counters().buffer_bytes, ALL_BUFFERS as u64);
    for round in 0..100 {
        honest.say(&mut host, TcpControl::Psh, &[round; 10_000]);
        assert_eq!(host.read(id).unwrap(), [round; 10_000]);
        assert_eq!(host.sockets.send(id, &[round; 1000], None), Ok(1000));
        host.output();
        honest.ack += 1000;
    }
    honest.say(&mut host, TcpControl::None, &[]);
    assert_eq!(host.counters().buffer_bytes, ALL_BUFFERS as u64);
}

#[test]
fn replies_do_not_pile_up_behind_a_full_ring_or_crowd_out_datagrams() {
    let mut host = Host::new(1, 1);
    let id = host.bind((v4(1), 5000).into(), Kind::Datagram).unwrap();
    let peer = Stranger::new(0);
    let syn = peer.wrap(&peer.segment(TcpControl::Syn, &[]));
    (0..2 * QUEUED_PACKETS).for_each(|_| host.sockets.backend.input(&syn));
    host.sockets
        .send(id, b"query", Some(tunic_sockets_core::Address::Ip((v4(9), 53).into())))
        .unwrap();
    let packets = host.output();
    assert_eq!(packets.len(), QUEUED_PACKETS / 2 + 1);
    assert!(packets.last().unwrap().ends_with(b"query"));
}

#[test]
fn unread_datagrams_fill_one_window() {
    let mut host = Host::new(1, 1);
    let ours = (v4(1), 5000).into();
    let id = host.bind(ours, Kind::Datagram).unwrap();
    let packet = datagram((v4(9), 53).into(), ours, &[0; 1024 - window::DATAGRAM_COST]);
    (0..1000).for_each(|_| host.sockets.backend.input(&packet));
    assert_eq!(std::iter::from_fn(|| host.read(id).ok()).count(), window::MAX / 1024);
    host.sockets.backend.input(&packet);
    assert!(host.read(id).is_ok());
}
