//! What is sent again and when, and when a silent peer is given up.

use std::time::Duration;

use libc::{ETIMEDOUT, IPPROTO_TCP, SOL_SOCKET};
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};
use tunic_sockets_core::Id;
use tunic_stack_core::Stack;

use crate::host::{Host, v4};
use crate::stranger::{Stranger, complaint, parse, segments};

const MSS: usize = 1380;
const SECOND: Duration = Duration::from_secs(1);

/// A host that has just sent its first window, ten segments.
fn sending(has_sack: bool) -> (Host, Id, Stranger, Vec<Vec<u8>>) {
    let (mut host, mut peer) = (Host::new(1, 1), Stranger::new(0));
    let listener = host.listen(peer.target, 1);
    let syn = TcpRepr { sack_permitted: has_sack, ..peer.segment(TcpControl::Syn, &[]) };
    (peer.ack, peer.seq) = (peer.send(&mut host, &syn)[0].seq_number + 1, peer.seq + 1);
    peer.say(&mut host, TcpControl::None, &[]);
    let (id, _) = host.sockets.accept(listener).unwrap();
    host.sockets.send(id, &[0; 10 * MSS], None).unwrap();
    let packets = host.output();
    assert_eq!(packets.len(), 10);
    (host, id, peer, packets)
}

fn numbers(segments: &[TcpRepr], first: TcpSeqNumber) -> Vec<usize> {
    segments.iter().map(|segment| (segment.seq_number - first) / MSS).collect()
}

#[test]
fn sack_repairs_all_holes_in_one_round_trip() {
    let (mut host, _, peer, _) = sending(true);
    let block = |from, to| Some([from, to].map(|at: usize| (peer.ack + at * MSS).0 as u32).into());
    let sack_ranges = [block(7, 10), block(4, 6), block(1, 3)];
    let sent =
        peer.send(&mut host, &TcpRepr { sack_ranges, ..peer.segment(TcpControl::None, &[]) });
    assert_eq!(numbers(&sent, peer.ack), [0, 3, 6]);
}

#[test]
fn without_sack_each_partial_ack_repairs_a_hole() {
    let (mut host, _, mut peer, _) = sending(false);
    let first = peer.ack;
    assert_eq!(peer.say(&mut host, TcpControl::None, &[]), []);
    assert_eq!(peer.say(&mut host, TcpControl::None, &[]), []);
    assert_eq!(numbers(&peer.say(&mut host, TcpControl::None, &[]), first), [0]);
    peer.ack += 4 * MSS;
    assert_eq!(numbers(&peer.say(&mut host, TcpControl::None, &[]), first), [4]);
}

#[test]
fn a_timeout_takes_200_ms_then_doubles_and_ends_the_connection() {
    let (mut host, id, peer, _) = sending(true);
    for timeout in [200, 400, 800].map(Duration::from_millis) {
        assert_eq!(host.wait(timeout - Duration::from_millis(1)).len(), 0);
        assert_eq!(numbers(&segments(&host.wait(Duration::from_millis(1))), peer.ack), [0]);
    }
    host.wait(890 * SECOND);
    assert_eq!(host.error(id), 0);
    host.wait(10 * SECOND);
    assert_eq!((host.read(id), host.counters().buffer_bytes), (Err(ETIMEDOUT), 0));
}

#[test]
fn a_smaller_path_mtu_is_followed_but_not_below_the_least() {
    for (mtu, longest) in [(1300, 1300), (68, 552)] {
        let (mut host, _, peer, packets) = sending(true);
        host.sockets.backend.input(&complaint(&packets[0], [3, 4], mtu));
        let again = host.output();
        assert_eq!(again.iter().map(Vec::len).max(), Some(longest));
        assert_eq!(segments(&again)[0].seq_number, peer.ack);
    }
}

#[test]
fn a_closed_window_is_probed_for_as_long_as_the_peer_answers() {
    let (mut host, id, peer) = Stranger::connected();
    let closed = TcpRepr { window_len: 0, ..peer.segment(TcpControl::None, &[]) };
    peer.send(&mut host, &closed);
    host.sockets.send(id, &[0; 100], None).unwrap();
    for _ in 0..20 {
        assert_eq!(segments(&host.wait(100 * SECOND))[0].seq_number, peer.ack - 1);
        peer.send(&mut host, &closed);
    }
    assert_eq!(host.error(id), 0);
    host.sockets.backend.input(&peer.wrap(&peer.segment(TcpControl::None, &[])));
    assert_eq!(parse(&host.output()[0]).unwrap().2, 100);
}

#[test]
fn keepalive_finds_a_dead_peer_and_spares_a_live_one() {
    let (mut host, id, mut peer) = Stranger::connected();
    host.sockets.set_option(id, (SOL_SOCKET, libc::SO_KEEPALIVE), 1).unwrap();
    for (name, value) in
        [(libc::TCP_KEEPIDLE, 60), (libc::TCP_KEEPINTVL, 5), (libc::TCP_KEEPCNT, 3)]
    {
        host.sockets.set_option(id, (IPPROTO_TCP, name), value).unwrap();
    }
    for _ in 0..5 {
        assert_eq!(segments(&host.wait(60 * SECOND))[0].seq_number, peer.ack - 1);
        peer.say(&mut host, TcpControl::None, &[]);
    }
    assert_eq!((host.wait(74 * SECOND).len(), host.error(id)), (3, 0));
    host.wait(SECOND);
    assert_eq!(host.error(id), ETIMEDOUT);
}

#[test]
fn connect_tries_as_often_and_as_long_as_linux() {
    let mut host = Host::new(1, 1);
    let id = host.connect((v4(9), 80).into());
    assert!((7..=8).contains(&host.wait(126 * SECOND).len()));
    assert_eq!(host.error(id), 0);
    host.wait(SECOND);
    assert_eq!(host.error(id), ETIMEDOUT);
}

#[test]
fn data_that_was_overtaken_is_still_taken() {
    let (mut host, id, mut peer, _) = sending(true);
    let early = peer.segment(TcpControl::Psh, b"early");
    (peer.seq, peer.ack) = (peer.seq + 5, peer.ack + MSS);
    peer.say(&mut host, TcpControl::Psh, b" late");
    peer.send(&mut host, &early);
    assert_eq!(host.read(id).unwrap(), b"early late");
}
