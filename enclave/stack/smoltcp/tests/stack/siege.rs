//! Reads any bytes as a script of packets, calls and pauses. The fuzz target runs it too.
//!
//! Checksums are made right and sequence numbers count from those in use, so that scripts get deep
//! into connections. Whatever happens, the host must send sound packets, give the sockets only
//! events that they accept, keep each stream in order, and in the end hold nothing.

use std::time::Duration;

use smoltcp::wire::{IpProtocol, TcpControl, TcpRepr, TcpSeqNumber};
use tunic_sockets_core::message::Kind;
use tunic_sockets_core::{Address, Id};
use tunic_stack_core::Stack;

use crate::host::{Host, v4, v6};
use crate::stranger::{PORT, Stranger, complaint, packet, parse};

struct Script<'a>(&'a [u8]);

impl<'a> Script<'a> {
    fn bytes(&mut self, len: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(len.min(self.0.len()));
        self.0 = rest;
        taken
    }

    fn byte(&mut self) -> u8 {
        self.bytes(1).first().copied().unwrap_or(0)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// Mostly `seq` itself, often near it, and sometimes at the edges of windows and of the space.
    fn near(&mut self, seq: TcpSeqNumber) -> TcpSeqNumber {
        let step = i32::from(self.byte() as i8);
        let far = [0xffff + step, i32::MIN.wrapping_add(step), step << 24];
        let offsets = [0, 0, 0, 0, 0, 0, 0, step % 3, step, step * 64, self.pick(&far)];
        TcpSeqNumber(seq.0.wrapping_add(self.pick(&offsets)))
    }
}

struct Siege {
    host: Host,
    listeners: [Id; 2],
    strangers: [Stranger; 3],
    /// The program's streams. For those of the strangers, the next byte once it is known.
    streams: Vec<(Id, bool, Option<u8>)>,
    last_packet: Vec<u8>,
}

pub fn run(script: &[u8]) {
    let mut host = Host::new(1, 1);
    let listeners = [v4(1), v6(1)].map(|ip| host.listen((ip, PORT).into(), 2));
    let datagrams = [v4(1), v6(1)].map(|ip| host.bind((ip, PORT).into(), Kind::Datagram).unwrap());
    let mut strangers = [0, 1, 2].map(Stranger::new);
    (strangers[2].address, strangers[2].target) = ((v6(100), 1).into(), (v6(1), PORT).into());
    strangers[0].shake_hands(&mut host);
    let mut siege = Siege { host, listeners, strangers, streams: vec![], last_packet: vec![0x45] };

    let mut script = Script(script);
    while !script.0.is_empty() {
        match script.byte() % 16 {
            0..=7 => siege.send_segment(&mut script),
            8 => siege.send_anything(&mut script),
            9..=12 => siege.call(&mut script),
            13 => {
                let pause = script.pick(&[1, 20, 20, 300, 300, 1500, 1500, 70_000]);
                siege.host.advance(siege.host.now + Duration::from_millis(pause));
            }
            _ => {}
        }
        if script.byte() % 4 != 0 {
            siege.listen_in();
        }
    }

    let streams = siege.streams.iter().map(|stream| stream.0);
    streams.chain(listeners).chain(datagrams).for_each(|id| siege.host.sockets.close(id));
    siege.host.wait(Duration::from_secs(64));
    let counters = siege.host.counters();
    assert_eq!((counters.connections, counters.buffer_bytes), (0, 0));
    assert_eq!(siege.host.sockets.backend.deadline(), None);
}

impl Siege {
    /// Lets the strangers follow what the host sends.
    fn listen_in(&mut self) {
        for packet in self.host.output() {
            let Some((to, segment, len)) = parse(&packet) else { continue };
            let to = (to, segment.dst_port).into();
            for stranger in self.strangers.iter_mut().filter(|stranger| stranger.address == to) {
                stranger.target.set_port(segment.src_port);
                stranger.seq = segment.ack_number.unwrap_or(stranger.seq);
                stranger.ack = segment.seq_number + len + segment.control.len();
                if segment.control == TcpControl::Rst {
                    stranger.target.set_port(PORT);
                }
            }
            self.last_packet = packet;
        }
    }

    fn send_segment(&mut self, script: &mut Script) {
        use TcpControl::{Fin, None, Psh, Rst, Syn};
        let stranger = &mut self.strangers[script.pick(&[0, 0, 1, 2])];
        let control =
            script.pick(&[None, None, None, None, None, None, Psh, Psh, Syn, Syn, Fin, Rst]);
        let seq_number = script.near(stranger.seq);
        let len = script.pick(&[0, 0, 0, 1, 100, 1380, 30_000]);
        // Each byte is the end of its sequence number, so that one out of place shows.
        let payload: Vec<u8> = (0..len).map(|at| (seq_number + at).0 as u8).collect();
        let mut segment = TcpRepr {
            seq_number,
            window_len: script.pick(&[0xffff, 0xffff, 0xffff, 0, 1, 20]),
            ..stranger.segment(control, &payload)
        };
        if control == Syn {
            segment.ack_number = script.pick(&[Option::None, Some(stranger.ack)]);
            segment.max_seg_size = script.pick(&[1460, 1460, 0, 1, 0xffff].map(Some));
            segment.window_scale = script.pick(&[Option::None, Some(0), Some(7), Some(255)]);
            segment.sack_permitted = script.pick(&[true, false]);
        } else {
            let behind = script.pick(&[0, 0, 1380, 6900]);
            segment.ack_number = Some(script.near(stranger.ack - behind));
            let block = [1380, 0].map(|back| script.near(stranger.ack - back).0 as u32);
            segment.sack_ranges[0] = script.pick(&[Option::None, Some(block.into())]);
        }
        self.host.sockets.backend.input(&stranger.wrap(&segment));
        if seq_number == stranger.seq {
            stranger.seq += segment.segment_len();
        }
    }

    fn send_anything(&mut self, script: &mut Script) {
        use IpProtocol::{Icmp, Icmpv6, Tcp, Udp};
        let len = script.byte() % 80;
        let bytes = script.bytes(len.into());
        let ip = script.pick(&[v4, v6]);
        let protocol = script.pick(&[Tcp, Udp, Icmp, Icmpv6]);
        let packet = match script.byte() % 4 {
            0 => bytes.to_vec(),
            1 => packet(ip(200), ip(1), protocol, bytes),
            2 => {
                let ports = [1, PORT].map(u16::to_be_bytes);
                packet(ip(200), ip(1), protocol, &[ports.as_flattened(), bytes].concat())
            }
            _ => {
                let kind = script.pick(&[[3, 3], [3, 4], [1, 4], [2, 0], [8, 0], [128, 0]]);
                complaint(&self.last_packet, kind, script.pick(&[0, 600, 1300, u32::MAX]))
            }
        };
        self.host.sockets.backend.input(&packet);
    }

    fn call(&mut self, script: &mut Script) {
        self.host.pump();
        for listener in self.listeners {
            if let Ok((id, peer)) = self.host.sockets.accept(listener) {
                let is_known = self.strangers.iter().any(|it| Address::Ip(it.address) == peer);
                self.streams.push((id, is_known, None));
            }
        }
        let (action, at) = (script.byte() % 16, usize::from(script.byte() % 3));
        if action == 0 {
            let id = self.host.connect(self.strangers[at].address);
            return self.streams.push((id, true, None));
        }
        let Some(at) = self.streams.len().checked_sub(at + 1) else { return };
        let (id, is_known, next) = &mut self.streams[at];
        match action {
            1 => self.host.sockets.close(self.streams.remove(at).0),
            2 => _ = self.host.sockets.shutdown(*id, false, true),
            3 => _ = self.host.sockets.figures(*id, true),
            4 => _ = self.host.sockets.set_option(*id, (libc::SOL_SOCKET, libc::SO_KEEPALIVE), 1),
            5..=10 => {
                _ = self.host.sockets.send(*id, &vec![0; script.pick(&[1, 2000, 40_000])], None)
            }
            _ => {
                for byte in self.host.read(*id).unwrap_or_default() {
                    assert!(!*is_known || next.is_none_or(|next| next == byte));
                    *next = Some(byte.wrapping_add(1));
                }
            }
        }
    }
}
