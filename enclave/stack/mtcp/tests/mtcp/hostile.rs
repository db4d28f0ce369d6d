//! What a peer could do to mTCP as it comes. Each test fails without its mend.

use std::collections::HashSet;

use libc::{EAGAIN, ECONNRESET};

use crate::rig::{MTU, OPTIONS, Rig, answer_to, syn};
use crate::segment::{ACK, FIN, PEER, RST, SYN, Segment};

#[test]
fn an_option_of_length_zero_does_not_hang_it() {
    let (mut rig, listener) = Rig::listening();
    assert!(rig.exchange(&syn(1000, &[99, 0, 0, 0])).is_empty());
    assert_eq!(rig.counters().dropped_packets, 1);
    rig.accept(listener, &syn(1000, &OPTIONS));
}

#[test]
fn a_wrong_checksum_is_dropped_and_counted() {
    let (mut rig, _) = Rig::listening();
    for at in [10, 36] {
        let mut packet = syn(1000, &OPTIONS).packet();
        packet[at] ^= 1;
        rig.stack().input(&packet);
    }
    assert!(rig.segments().is_empty());
    assert_eq!(rig.counters().dropped_packets, 2);
}

#[test]
fn sequence_numbers_and_ports_follow_from_the_seed_alone() {
    let first_syns = |seed| {
        let mut rig = Rig::seeded(seed);
        (0..8).for_each(|_| _ = rig.connect(PEER));
        rig.segments().iter().map(|syn| (syn.from, syn.seq)).collect::<Vec<_>>()
    };
    let (one, again, other) = (first_syns(1), first_syns(1), first_syns(2));
    assert_eq!(one, again);
    assert!(one.iter().zip(&other).all(|(a, b)| a.0 != b.0 && a.1 != b.1));
    let steps = |of: fn(&(u16, u32)) -> u32| -> HashSet<_> {
        one.windows(2).map(|pair| of(&pair[1]).wrapping_sub(of(&pair[0]))).collect()
    };
    assert_eq!((steps(|syn| syn.0.into()).len(), steps(|syn| syn.1).len()), (7, 7));
}

#[test]
fn no_mss_crashes_it_or_makes_it_exceed_the_mtu() {
    let (mut rig, listener) = Rig::listening();
    let longest = usize::from(MTU) - 52;
    let cases = [(&[][..], 524), (&[2, 4, 0, 12], 116), (&[2, 4, 255, 255], longest)];
    for (port, (options, expected)) in (1000..).zip(cases) {
        let (id, peer) = rig.accept(listener, &syn(port, options));
        assert_eq!(rig.send(id, 2000)[0].data.len(), expected);
        rig.exchange(&peer.acknowledging(expected));
    }
}

#[test]
fn an_early_acknowledgement_does_not_crash_it() {
    let (mut rig, id, peer) = Rig::connected();
    let sent: usize = rig.send(id, 20_000).iter().map(|sent| sent.data.len()).sum();
    let early = peer.acknowledging(sent + 1);
    let next = &rig.exchange(&early)[0];
    assert_eq!((next.seq, next.data.len()), (early.ack, 1000));
}

#[test]
fn a_handshake_that_ends_with_data_and_a_fin_is_complete() {
    // The second delay is longer than a half-open connection lives.
    for delay in [0, 11_000] {
        let (mut rig, listener) = Rig::listening();
        let peer = answer_to(&rig.exchange(&syn(1000, &OPTIONS))[0]);
        rig.exchange(&peer.with_data(0, b"all").with_flags(FIN | ACK));
        rig.wait(delay);
        let (id, _) = rig.sockets.accept(listener).unwrap();
        rig.segments();
        assert_eq!(rig.receive(id).unwrap(), b"all");
        assert_eq!(rig.receive(id).unwrap(), b"");
        assert_eq!(rig.send(id, 100)[0].data.len(), 100);
    }
}

#[test]
fn a_timestamp_from_outside_the_window_does_not_silence_the_peer() {
    let stamp = |time: u32| [&[1, 1, 8, 10][..], &time.to_be_bytes(), &[0; 4]].concat();
    let (mut rig, listener) = Rig::listening();
    let (id, peer) = rig.accept(listener, &syn(1000, &stamp(1)));
    let at = |time| Segment { options: stamp(time), ..peer.clone() };
    for seq in [peer.seq - 1, peer.seq + 65_537] {
        assert_eq!(rig.exchange(&Segment { seq, ..at(1 << 30) })[0].ack, peer.seq);
    }
    rig.exchange(&at(3).with_data(0, b"new"));
    rig.exchange(&at(2).with_data(3, b"old"));
    assert_eq!(rig.receive(id).unwrap(), b"new");
}

#[test]
fn data_and_fins_need_a_plausible_acknowledgement() {
    let (mut rig, id, peer) = Rig::connected();
    let oldest = Segment { ack: peer.ack.wrapping_sub(65_536), ..peer.clone() };
    for ack in [oldest.ack.wrapping_sub(1), peer.ack.wrapping_add(2), peer.ack ^ (1 << 31)] {
        let blind = Segment { ack, ..peer.clone() };
        for segment in [blind.with_data(0, b"blind"), blind.with_flags(FIN | ACK)] {
            let reply = &rig.exchange(&segment)[0];
            assert_eq!((reply.flags, reply.seq, reply.ack), (ACK, peer.ack, peer.seq));
            assert_eq!(rig.receive(id), Err(EAGAIN));
        }
    }
    rig.exchange(&oldest.with_data(0, b"late"));
    assert_eq!(rig.receive(id).unwrap(), b"late");
}

#[test]
fn fins_with_a_late_acknowledgement_do_not_stall_it() {
    let (mut rig, id, peer) = Rig::connected();
    rig.send(id, 1000);
    rig.exchange(&peer.acknowledging(1000));
    (0..5).for_each(|_| _ = rig.exchange(&peer.with_data(1, &[]).with_flags(FIN | ACK)));
    let sent = &rig.send(id, 1000)[0];
    assert_eq!((sent.seq, sent.data.len()), (peer.acknowledging(1000).ack, 1000));
}

#[test]
fn a_simultaneous_open_does_not_crash_it() {
    let mut rig = Rig::seeded(1);
    let id = rig.connect(PEER);
    let peer = answer_to(&rig.segments()[0]);
    assert!(rig.exchange(&peer.with_flags(SYN)).is_empty());
    assert!(rig.exchange(&peer).is_empty());
    rig.exchange(&peer.with_flags(SYN | ACK));
    assert!(rig.sockets.peer_address(id).is_ok());
}

#[test]
fn a_closed_listener_resets_all_that_come_for_it() {
    let (mut rig, listener) = Rig::listening();
    let half_open = answer_to(&rig.exchange(&syn(1000, &OPTIONS))[0]);
    rig.sockets.close(listener);
    assert_eq!(rig.exchange(&half_open)[0].flags, RST);
    assert_eq!(rig.exchange(&syn(1001, &OPTIONS))[0].flags, RST | ACK);
    assert_eq!(rig.counters().connections, 0);
    let listener = rig.listen();
    rig.accept(listener, &syn(1002, &OPTIONS));
}

#[test]
fn only_an_exact_reset_ends_a_connection() {
    let (mut rig, id, peer) = Rig::connected();
    for flags in [RST, SYN] {
        let replies = rig.exchange(&peer.with_data(1, &[]).acknowledging(99).with_flags(flags));
        assert_eq!((replies[0].flags, replies[0].seq, replies[0].ack), (ACK, peer.ack, peer.seq));
        assert_eq!(rig.receive(id), Err(EAGAIN));
    }
    rig.exchange(&peer.with_flags(RST));
    assert_eq!(rig.receive(id), Err(ECONNRESET));
}

#[test]
fn a_client_gets_through_while_half_open_connections_pile_up() {
    let (mut rig, listener) = Rig::listening();
    for port in 2000..22_000 {
        rig.exchange(&syn(port, &OPTIONS));
    }
    assert_eq!((rig.counters().connections, rig.counters().buffer_bytes), (1024, 0));
    rig.accept(listener, &syn(1000, &OPTIONS));
    rig.wait(10_000);
    assert_eq!(rig.counters().connections, 1);
}

#[test]
fn a_peer_that_never_closes_is_forgotten() {
    let (mut rig, id, peer) = Rig::connected();
    rig.sockets.close(id);
    rig.segments();
    rig.exchange(&peer.acknowledging(1));
    assert_eq!(rig.wait(60_000)[0].flags, RST | ACK);
    assert_eq!((rig.counters().connections, rig.stack().deadline()), (0, None));
}

#[test]
fn scattered_bytes_are_kept_only_up_to_a_limit() {
    let (mut rig, id, peer) = Rig::connected();
    for offset in (1..1000).step_by(2).chain((0..1000).step_by(2)) {
        rig.exchange(&peer.with_data(offset, b"x"));
    }
    assert_eq!(rig.receive(id).unwrap().len(), 2 * 64 + 1);
}

/// Well-formed segments near a live connection's numbers, amid the program's calls and the timers.
#[test]
fn random_segments_break_nothing_and_leave_nothing_behind() {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut below = |limit: u32| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as u32 % limit
    };
    let (mut rig, listener) = Rig::listening();
    for port in 1000..1400 {
        let (id, mut peer) = if port % 2 == 0 {
            rig.accept(listener, &syn(port, &OPTIONS))
        } else {
            let id = rig.connect(PEER);
            (id, answer_to(rig.segments().iter().find(|sent| sent.flags == SYN).unwrap()))
        };
        for _ in 0..60 {
            match below(30) {
                0..4 => _ = rig.sockets.send(id, &vec![0; below(90_000) as usize], None),
                4..6 => _ = rig.receive(id),
                6 => _ = rig.sockets.shutdown(id, false, true),
                7 => rig.sockets.close(id),
                8 => _ = rig.wait(below(4000).into()),
                _ => {
                    let mut near = |number: u32| match below(4) {
                        0 => number.wrapping_add(below(6000)).wrapping_sub(3000),
                        _ => number,
                    };
                    let (seq, ack) = (near(peer.seq), near(peer.ack));
                    let flags = if below(3) == 0 { below(32) as u8 } else { ACK };
                    let data = vec![0; (below(2) * below(1300)) as usize];
                    let window = (below(3) * below(30_000)) as u16;
                    let segment = Segment { seq, ack, flags, window, data, ..peer.clone() };
                    rig.stack().input(&segment.packet());
                }
            }
            let sent = if below(2) == 0 { rig.segments() } else { Vec::new() };
            if let Some(last) = sent.iter().rfind(|sent| sent.to == peer.from) {
                let len = last.data.len() as u32 + u32::from(last.flags & 3 != 0);
                (peer.seq, peer.ack) = (last.ack, last.seq.wrapping_add(len));
            }
        }
        rig.sockets.close(id);
        while let Ok((stray, _)) = rig.sockets.accept(listener) {
            rig.sockets.close(stray);
        }
        rig.wait(130_000);
    }
    rig.sockets.close(listener);
    rig.wait(130_000);
    assert_eq!((rig.counters().connections, rig.stack().deadline()), (0, None));
}
