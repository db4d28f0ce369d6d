//! Honest peers and paths on which mTCP, as it comes, stalls. Each test fails without its mend.

use crate::rig::{OPTIONS, Rig, syn};
use crate::segment::{ACK, FIN, PEER, RST, Segment};

fn data_in(segments: &[Segment]) -> usize {
    segments.iter().map(|segment| segment.data.len()).sum()
}

#[test]
fn a_small_window_is_updated_once_the_program_reads() {
    let (mut rig, id, peer) = Rig::connected();
    let (mut offset, mut window) = (0, u16::MAX);
    while window >= 1000 {
        window = rig.exchange(&peer.with_data(offset, &[0; 1000]))[0].window;
        offset += 1000;
    }
    assert!(window > 0);
    rig.receive(id).unwrap();
    assert!(rig.segments().last().unwrap().window > 60_000);
}

#[test]
fn the_window_is_scaled_only_for_a_peer_that_scales() {
    let (mut rig, listener) = Rig::listening();
    for (port, options, window) in [(1000, OPTIONS, 65_535), (1001, [1, 3, 3, 0], 65_535 >> 7)] {
        let (_, peer) = rig.accept(listener, &syn(port, &options));
        assert_eq!(rig.exchange(&peer.with_data(0, b"x"))[0].window, window);
    }
}

#[test]
fn a_segment_that_overlaps_what_was_read_is_taken() {
    let (mut rig, id, peer) = Rig::connected();
    rig.exchange(&peer.with_data(0, b"one"));
    assert_eq!(rig.receive(id).unwrap(), b"one");
    rig.exchange(&peer.with_data(0, b"onetwo"));
    assert_eq!(rig.receive(id).unwrap(), b"two");
}

#[test]
fn a_shut_window_holds_up_no_other_connection_and_is_probed() {
    let (mut rig, listener) = Rig::listening();
    for port in 1000..1010 {
        let (id, peer) = rig.accept(listener, &syn(port, &OPTIONS));
        rig.exchange(&Segment { window: 0, ..peer });
        assert!(rig.send(id, 100).is_empty());
    }
    let (id, peer) = rig.accept(listener, &syn(2000, &OPTIONS));
    assert_eq!(data_in(&rig.send(id, 100)), 100);
    rig.exchange(&peer.acknowledging(100));
    assert_eq!(rig.wait(1000).len(), 10);
}

#[test]
fn a_sack_block_does_not_stop_retransmission() {
    let (mut rig, id, peer) = Rig::connected();
    rig.send(id, 2000);
    let [left, right] = [1000, 2000].map(|count| peer.acknowledging(count).ack.to_be_bytes());
    let options = [&[1, 1, 5, 10][..], &left, &right].concat();
    rig.exchange(&Segment { options, ..peer.clone() });
    // The peer has discarded that block, as it may.
    rig.exchange(&peer.acknowledging(1000));
    assert_eq!(data_in(&rig.wait(600)), 1000);
}

#[test]
fn late_acknowledgements_do_not_stall_it() {
    let (mut rig, id, peer) = Rig::connected();
    rig.send(id, 1000);
    rig.exchange(&peer.acknowledging(1000));
    (0..5).for_each(|_| _ = rig.exchange(&peer));
    assert_eq!(data_in(&rig.send(id, 1000)), 1000);
}

#[test]
fn a_short_path_survives_a_delayed_acknowledgement_and_a_pause() {
    let (mut rig, listener) = Rig::listening();
    let timestamps = |echo: &[u8]| [&[1, 1, 8, 10, 0, 0, 0, 1], echo].concat();
    let reply = &rig.exchange(&syn(1000, &timestamps(&[0; 4])))[0];
    let options = timestamps(&reply.options[8..12]);
    let peer = Segment { options, ..crate::rig::answer_to(reply) };
    rig.exchange(&peer);
    let (id, _) = rig.sockets.accept(listener).unwrap();
    rig.send(id, 100);
    rig.exchange(&peer.acknowledging(100));

    rig.send(id, 100);
    assert!(rig.wait(199).is_empty());
    assert_eq!(data_in(&rig.wait(1)), 100);
    rig.wait(30_000);
    assert_eq!(rig.receive(id), Err(libc::EAGAIN));
    rig.wait(30_000);
    assert_eq!(rig.receive(id), Err(libc::ETIMEDOUT));
}

#[test]
fn a_timer_is_on_time_beside_a_later_one() {
    let (mut rig, id, peer) = Rig::connected();
    let slow = rig.connect(PEER);
    rig.wait(3500);
    let sent = rig.send(id, 100);
    let again = rig.wait(500);
    assert_eq!((again[0].to, again[0].seq), (peer.from, sent[0].seq));
    rig.sockets.close(slow);
}

#[test]
fn a_fin_that_is_lost_with_data_is_sent_again() {
    let (mut rig, id, peer) = Rig::connected();
    rig.send(id, 2000);
    rig.sockets.close(id);
    assert_eq!(rig.segments()[0].flags, FIN | ACK);
    let again: Vec<_> = (0..5).flat_map(|_| rig.exchange(&peer)).collect();
    assert_eq!(data_in(&again), 2000);
    rig.exchange(&peer.acknowledging(2000));
    assert_eq!(rig.wait(600)[0].flags, FIN | ACK);
}

#[test]
fn data_is_not_cut_short_when_both_sides_close() {
    let (mut rig, id, peer) = Rig::connected();
    let mut received = data_in(&rig.send(id, 10_000));
    rig.sockets.close(id);
    rig.segments();
    received += data_in(&rig.exchange(&peer.with_flags(FIN | ACK)));
    for _ in 0..10 {
        received += data_in(&rig.exchange(&peer.with_data(1, &[]).acknowledging(received)));
    }
    assert_eq!(received, 10_000);
}

#[test]
fn a_closed_socket_whose_peer_takes_nothing_is_reset() {
    let (mut rig, id, peer) = Rig::connected();
    rig.exchange(&Segment { window: 0, ..peer });
    rig.send(id, 200_000);
    rig.sockets.close(id);
    assert_eq!(rig.wait(60_000).last().unwrap().flags, RST | ACK);
    assert_eq!(rig.counters().connections, 0);
}
