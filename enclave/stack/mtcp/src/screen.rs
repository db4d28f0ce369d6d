//! Checks every length in a packet before mTCP sees it.
//!
//! Anyone on the network could:
//! - Give an IP or TCP header a length that the packet does not have. mTCP would read beyond it.
//! - Give a TCP option the length 0, at which mTCP's parser loops for ever, or one that its kind
//!   does not have, after which it takes data for options.
//! - Send fragments, which mTCP takes for whole packets.
//! - Write to another address, or from one that is no host's, and have mTCP answer.
//!
//! All these are refused. mTCP itself verifies the checksums.

use std::net::Ipv4Addr;

/// An IPv4 packet with one whole TCP segment, and nothing after it.
pub struct Screened<'a>(&'a [u8]);

impl Screened<'_> {
    pub fn bytes(&self) -> &[u8] {
        self.0
    }
}

/// Whether `packet` claims to be TCP over IPv4.
pub fn is_tcp(packet: &[u8]) -> bool {
    packet.len() >= 20 && packet[0] >> 4 == 4 && i32::from(packet[9]) == libc::IPPROTO_TCP
}

/// Whether `address` can be a connection's other end.
pub fn is_host(address: Ipv4Addr) -> bool {
    !matches!(address.octets()[0], 0 | 127 | 224..)
}

/// Passes `packet` if it is well formed and meant for the address `own`.
pub fn screen(packet: &[u8], own: Ipv4Addr) -> Option<Screened<'_>> {
    let ip: &[u8; 20] = packet.first_chunk().filter(|_| is_tcp(packet))?;
    let ip_len = 4 * usize::from(ip[0] & 0xf);
    let packet = packet.get(..u16::from_be_bytes([ip[2], ip[3]]).into())?;
    let is_fragment = u16::from_be_bytes([ip[6], ip[7]]) & 0x3fff != 0;
    let source = Ipv4Addr::new(ip[12], ip[13], ip[14], ip[15]);
    if ip_len < ip.len() || is_fragment || !is_host(source) || ip[16..] != own.octets() {
        return None;
    }
    let segment = packet.get(ip_len..)?;
    let tcp: &[u8; 20] = segment.first_chunk()?;
    check_options(segment.get(tcp.len()..4 * usize::from(tcp[12] >> 4))?)?;
    Some(Screened(packet))
}

fn check_options(mut options: &[u8]) -> Option<()> {
    const END: u8 = 0;
    const NO_OPERATION: u8 = 1;
    const MSS: u8 = 2;
    const WINDOW_SCALE: u8 = 3;
    const SACK_PERMITTED: u8 = 4;
    const TIMESTAMPS: u8 = 8;
    loop {
        let len = match *options {
            [] | [END, ..] => return Some(()),
            [NO_OPERATION, ..] => 1,
            [MSS, len @ 4, ..]
            | [WINDOW_SCALE, len @ 3, ..]
            | [SACK_PERMITTED, len @ 2, ..]
            | [TIMESTAMPS, len @ 10, ..] => len,
            [MSS | WINDOW_SCALE | SACK_PERMITTED | TIMESTAMPS, ..] => return None,
            [_, len @ 2..=255, ..] => len,
            _ => return None,
        };
        options = options.get(len.into()..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

    fn packet(options: [u8; 4]) -> Vec<u8> {
        let ip = [0x45, 0, 0, 44, 0, 0, 0x40, 0, 64, 6, 0, 0, 192, 0, 2, 2, 192, 0, 2, 1];
        let tcp = [4, 0, 0, 80, 0, 0, 0, 1, 0, 0, 0, 0, 0x60, 2, 1, 0, 0, 0, 0, 0];
        [&ip[..], &tcp, &options].concat()
    }

    #[test]
    fn sound_packets_pass_without_their_padding() {
        for options in [[2, 4, 5, 180], [1, 3, 3, 7], [4, 2, 0, 9], [99, 4, 0, 0], [1; 4]] {
            let padded = [packet(options), vec![0; 4]].concat();
            assert_eq!(screen(&padded, OWN).unwrap().bytes(), packet(options));
        }
    }

    #[test]
    fn options_of_a_wrong_length_are_refused() {
        let unknown = [[99, 0, 0, 0], [99, 1, 1, 1], [99, 5, 0, 0], [1, 1, 1, 99]];
        let known = [[2, 2, 1, 1], [3, 4, 0, 0], [4, 4, 99, 0], [8, 4, 0, 0], [8, 10, 0, 0]];
        for options in unknown.into_iter().chain(known) {
            assert!(screen(&packet(options), OWN).is_none(), "{options:?}");
        }
    }

    #[test]
    fn wrong_headers_are_refused() {
        for (fault, at, value) in [
            ("IPv6", 0, 0x65),
            ("a short IP header", 0, 0x44),
            ("an IP header beyond the packet", 0, 0x4f),
            ("a length beyond the packet", 3, 45),
            ("a length within the TCP header", 3, 39),
            ("a first fragment", 6, 0x20),
            ("a later fragment", 7, 1),
            ("ICMP", 9, 1),
            ("from loopback", 12, 127),
            ("from a group", 12, 224),
            ("to another host", 19, 9),
            ("a short TCP header", 32, 0x40),
            ("a TCP header beyond the packet", 32, 0x70),
        ] {
            let mut packet = packet([1; 4]);
            packet[at] = value;
            assert!(screen(&packet, OWN).is_none(), "{fault}");
        }
    }

    #[test]
    fn a_packet_cut_anywhere_is_refused() {
        let packet = packet([1; 4]);
        assert!((0..packet.len()).all(|len| screen(&packet[..len], OWN).is_none()));
    }
}
