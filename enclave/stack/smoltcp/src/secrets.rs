//! What a stranger must not be able to guess. All of it is SipHash under the seed, as in Linux.
//!
//! - Initial sequence numbers (RFC 6528) and ports (RFC 6056, algorithm 2), or one could forge
//!   segments and DNS answers without seeing the traffic.
//! - SYN cookies (RFC 4987), or one could connect from a false address.
//! - The place of a flow in a table, or one could fill one bucket.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, Hasher};

use siphasher::sip::{SipHasher13, SipHasher24};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

use crate::packet::Flow;

const FIRST_EPHEMERAL_PORT: usize = 1024;

/// A cookie holds in the period of its making and in the next.
const COOKIE_PERIOD_SECONDS: i64 = 64;
pub const COOKIE_LIFETIME: Duration = Duration::from_secs(2 * COOKIE_PERIOD_SECONDS as u64);
/// A cookie's low bits keep the peer's options, as places in the two tables below. The other 27 are
/// the MAC. With two periods open, one guess in 2^26 is right.
const OPTION_BITS: u32 = 0x1f;
const COOKIE_MSS: [u16; 4] = [536, 1220, 1360, 1460];
/// SACK and the window scale. A peer with another scale goes without scaling.
const COOKIE_FEATURES: [(bool, Option<u8>); 8] = [
    (false, None),
    (true, None),
    (true, Some(6)),
    (true, Some(7)),
    (true, Some(8)),
    (true, Some(9)),
    (true, Some(10)),
    (true, Some(11)),
];

pub type KeyedMap<K, V> = HashMap<K, V, TableKey>;

#[derive(Clone, Copy)]
pub struct TableKey(SipHasher13);

impl BuildHasher for TableKey {
    type Hasher = SipHasher13;

    fn build_hasher(&self) -> SipHasher13 {
        self.0
    }
}

#[derive(Hash)]
enum Purpose {
    Sequence(Flow),
    Draw(u64),
    Cookie { flow: Flow, their_seq: i32, options: u32, period: i64 },
}

pub struct Secrets {
    table: TableKey,
    key: SipHasher24,
    draws: u64,
}

impl Secrets {
    pub fn new(seed: &[u8; 32]) -> Self {
        let half = |start: usize| std::array::from_fn(|at| seed[start + at]);
        Self {
            table: TableKey(SipHasher13::new_with_key(&half(0))),
            key: SipHasher24::new_with_key(&half(16)),
            draws: 0,
        }
    }

    pub fn map<K, V>(&self) -> KeyedMap<K, V> {
        HashMap::with_hasher(self.table)
    }

    fn derive(&self, purpose: Purpose) -> u64 {
        let mut hasher = self.key;
        purpose.hash(&mut hasher);
        hasher.finish()
    }

    /// Its clock ticks 16 times a microsecond, to stay ahead of an earlier connection's data.
    pub fn initial_seq(&self, flow: Flow, now: Instant) -> TcpSeqNumber {
        let ticks = (now.total_micros() as u64).wrapping_mul(16);
        TcpSeqNumber(self.derive(Purpose::Sequence(flow)).wrapping_add(ticks) as i32)
    }

    /// A fresh random number. `bound` is small enough for the bias not to matter.
    pub fn below(&mut self, bound: usize) -> usize {
        self.draws += 1;
        (self.derive(Purpose::Draw(self.draws)) % bound as u64) as usize
    }

    pub fn port(&mut self) -> u16 {
        (FIRST_EPHEMERAL_PORT + self.below((1 << 16) - FIRST_EPHEMERAL_PORT)) as u16
    }

    /// The initial sequence number that lets us forget `syn`, and `syn` with only the options that
    /// it keeps. `None` if its segments are too short.
    pub fn cookie<'a>(
        &self,
        flow: Flow,
        syn: &TcpRepr<'a>,
        now: Instant,
    ) -> Option<(TcpSeqNumber, TcpRepr<'a>)> {
        let mss = COOKIE_MSS.iter().rposition(|mss| Some(*mss) <= syn.max_seg_size)?;
        let is_offered = |&(sack, scale): &(bool, Option<u8>)| {
            (syn.sack_permitted || !sack) && (scale.is_none() || scale == syn.window_scale)
        };
        let options = (COOKIE_FEATURES.iter().rposition(is_offered)? << 2 | mss) as u32;
        let cookie = self.seal(flow, syn.seq_number, options, now.secs() / COOKIE_PERIOD_SECONDS);
        Some((cookie, with_options(syn, options)))
    }

    /// The cookie that `ack` acknowledges and the SYN that it stands for, if it is ours and fresh.
    pub fn redeem<'a>(
        &self,
        flow: Flow,
        ack: &TcpRepr<'a>,
        now: Instant,
    ) -> Option<(TcpSeqNumber, TcpRepr<'a>)> {
        let (cookie, their_seq) = (ack.ack_number? - 1, ack.seq_number - 1);
        let (options, period) = (cookie.0 as u32 & OPTION_BITS, now.secs() / COOKIE_PERIOD_SECONDS);
        let syn = TcpRepr {
            control: TcpControl::Syn,
            seq_number: their_seq,
            ack_number: None,
            payload: &[],
            ..with_options(ack, options)
        };
        let is_ours = |period| self.seal(flow, their_seq, options, period) == cookie;
        (is_ours(period) || is_ours(period - 1)).then_some((cookie, syn))
    }

    fn seal(&self, flow: Flow, their_seq: TcpSeqNumber, options: u32, period: i64) -> TcpSeqNumber {
        let mac = self.derive(Purpose::Cookie { flow, their_seq: their_seq.0, options, period });
        TcpSeqNumber((mac as u32 & !OPTION_BITS | options) as i32)
    }
}

/// `segment` with the options that a cookie's low bits stand for.
fn with_options<'a>(segment: &TcpRepr<'a>, options: u32) -> TcpRepr<'a> {
    let (sack_permitted, window_scale) = COOKIE_FEATURES[options as usize >> 2];
    let max_seg_size = Some(COOKIE_MSS[options as usize & 3]);
    TcpRepr { max_seg_size, sack_permitted, window_scale, ..*segment }
}
