//! TCP segments, as the tests' scripted peer writes and reads them.

use std::net::Ipv4Addr;

pub const OWN: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const PEER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

pub const FIN: u8 = 1;
pub const SYN: u8 = 2;
pub const RST: u8 = 4;
pub const ACK: u8 = 16;

#[derive(Clone, Debug, Default)]
pub struct Segment {
    pub from: u16,
    pub to: u16,
    pub seq: u32,
    pub ack: u32,
    pub flags: u8,
    pub window: u16,
    pub options: Vec<u8>,
    pub data: Vec<u8>,
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let fold = |sum: u32| (sum & 0xffff) + (sum >> 16);
    (!fold(fold(bytes.chunks(2).map(word).sum())) as u16).to_be_bytes()
}

impl Segment {
    /// An IP packet from the peer.
    pub fn packet(&self) -> Vec<u8> {
        let mut tcp = [
            &self.from.to_be_bytes()[..],
            &self.to.to_be_bytes(),
            &self.seq.to_be_bytes(),
            &self.ack.to_be_bytes(),
            &[(5 + self.options.len() as u8 / 4) << 4, self.flags],
            &self.window.to_be_bytes(),
            &[0; 4],
            &self.options,
            &self.data,
        ]
        .concat();
        let (len, ends) = (tcp.len() as u16, [PEER.octets(), OWN.octets()].concat());
        let sum = checksum(&[&ends[..], &[0, 6], &len.to_be_bytes(), &tcp].concat());
        tcp[16..18].copy_from_slice(&sum);
        let total = (len + 20).to_be_bytes();
        let mut ip = [&[0x45, 0][..], &total, &[0, 0, 0, 0, 64, 6, 0, 0], &ends].concat();
        let sum = checksum(&ip);
        ip[10..12].copy_from_slice(&sum);
        [ip, tcp].concat()
    }

    pub fn parse(packet: &[u8]) -> Self {
        let tcp = &packet[20..];
        let short = |at: usize| u16::from_be_bytes([tcp[at], tcp[at + 1]]);
        let long = |at: usize| u32::from(short(at)) << 16 | u32::from(short(at + 2));
        let (header, data) = tcp.split_at(4 * usize::from(tcp[12] >> 4));
        Self {
            from: short(0),
            to: short(2),
            seq: long(4),
            ack: long(8),
            flags: tcp[13],
            window: short(14),
            options: header[20..].to_vec(),
            data: data.to_vec(),
        }
    }

    pub fn with_flags(&self, flags: u8) -> Self {
        Self { flags, ..self.clone() }
    }

    /// The same, with `data` that starts `offset` bytes later in the stream.
    pub fn with_data(&self, offset: usize, data: &[u8]) -> Self {
        Self { seq: self.seq.wrapping_add(offset as u32), data: data.to_vec(), ..self.clone() }
    }

    /// The same, acknowledging `count` more bytes.
    pub fn acknowledging(&self, count: usize) -> Self {
        Self { ack: self.ack.wrapping_add(count as u32), ..self.clone() }
    }
}
