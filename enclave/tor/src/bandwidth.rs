//! An authority's estimate of each relay's peak rate, by the authority's own clock.
//!
//! The relay's host can delay our question or the answer, but the enclave read its counter between
//! the two. So the bytes of two readings are divided by the time from the first question to the
//! second answer: any delay lowers the rate.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::Mutex;

use tunic_attest::policy::Bandwidth;

use crate::ffi::lock;
use crate::trust;

const DAY_MSEC: u64 = 24 * 60 * 60 * 1000;

/// As long as tor remembers a relay's own peak.
const DAYS_REMEMBERED: u64 = 5;

/// The digest of an RSA identity key.
type RelayId = [c_char; 20];

/// Only attested relays are read, so the CPUs in the world bound this.
static METERS: Mutex<BTreeMap<RelayId, Meter>> = Mutex::new(BTreeMap::new());

/// A relay's byte counter, read between two moments of our own clock.
#[repr(C)]
#[derive(Clone, Copy)]
struct Reading {
    /// Random for each start of the relay.
    run: u64,
    bytes: u64,
    asked_msec: u64,
    answered_msec: u64,
}

#[derive(Default)]
struct Meter {
    last: Option<Reading>,
    /// The highest rate of each day, in bytes a millisecond, which is kilobytes a second.
    peaks: BTreeMap<u64, u64>,
}

impl Meter {
    fn record(&mut self, reading: Reading, min_span_msec: u64) {
        // Two runs have two counters: a restart, or a second enclave with the same identity.
        let Some(last) = self.last.filter(|last| last.run == reading.run) else {
            self.last = Some(reading);
            return;
        };
        // The host can cause a reading with each new link, and would frame a burst with two.
        if reading.asked_msec < last.answered_msec + min_span_msec {
            return;
        }
        self.last = Some(reading);
        let span = reading.answered_msec - last.asked_msec;
        let rate = reading.bytes.saturating_sub(last.bytes) / span.max(1);
        let today = reading.answered_msec / DAY_MSEC;
        self.peaks.retain(|day, _| day + DAYS_REMEMBERED > today);
        let peak = self.peaks.entry(today).or_default();
        *peak = rate.max(*peak);
    }

    fn cap_kb(&self, terms: &Bandwidth, now_msec: u64) -> u32 {
        let first_day = (now_msec / DAY_MSEC + 1).saturating_sub(DAYS_REMEMBERED);
        let peak = self.peaks.range(first_day..).map(|(_, &peak)| peak).max().unwrap_or(0);
        let cap = peak.saturating_mul(terms.percent_of_peak.into()) / 100;
        u32::try_from(cap).unwrap_or(u32::MAX).max(terms.floor_kb)
    }
}

/// Takes a reading of the relay `identity`, unless it is within `min_span_msec` of the last.
#[unsafe(no_mangle)]
extern "C" fn tunic_meter_record(identity: &RelayId, reading: &Reading, min_span_msec: u64) {
    let mut meters = lock(&METERS);
    if !meters.contains_key(identity) {
        let oldest = reading.answered_msec.saturating_sub(DAYS_REMEMBERED * DAY_MSEC);
        meters.retain(|_, meter| meter.last.is_some_and(|last| last.answered_msec >= oldest));
    }
    meters.entry(*identity).or_default().record(*reading, min_span_msec);
}

/// The most that the policy lets us vote for the relay `identity`.
#[unsafe(no_mangle)]
extern "C" fn tunic_meter_cap_kb(identity: &RelayId, now_msec: u64) -> u32 {
    let terms = trust::verifier().and_then(|verifier| verifier.policy().policy().bandwidth);
    terms.map_or(u32::MAX, |terms| {
        lock(&METERS).get(identity).unwrap_or(&Meter::default()).cap_kb(&terms, now_msec)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERMS: Bandwidth = Bandwidth { percent_of_peak: 105, floor_kb: 20 };

    /// Each reading is (run, bytes, asked, answered).
    fn cap(readings: &[(u64, u64, u64, u64)], now_msec: u64) -> u32 {
        let mut meter = Meter::default();
        for &(run, bytes, asked_msec, answered_msec) in readings {
            meter.record(Reading { run, bytes, asked_msec, answered_msec }, 5_000);
        }
        meter.cap_kb(&TERMS, now_msec)
    }

    #[test]
    fn the_cap_follows_the_peak_and_a_new_relay_gets_the_floor() {
        assert_eq!(cap(&[], 0), 20);
        let busy_then_idle =
            [(1, 0, 0, 0), (1, 10_000_000, 10_000, 10_000), (1, 10_000_000, 20_000, 20_000)];
        assert_eq!(cap(&busy_then_idle, 20_000), 1050);
        assert_eq!(cap(&busy_then_idle, 5 * DAY_MSEC), 20);
    }

    #[test]
    fn holding_back_an_answer_gains_nothing() {
        assert_eq!(cap(&[(1, 0, 0, 4_000), (1, 10_000_000, 10_000, 10_000)], 10_000), 1050);
    }

    #[test]
    fn a_backlog_between_two_close_readings_gains_nothing() {
        let burst = [(1, 0, 0, 0), (1, 0, 9_800, 9_800), (1, 10_000_000, 10_000, 10_000)];
        assert_eq!(cap(&burst, 10_000), 20);
    }

    #[test]
    fn a_second_enclave_with_a_higher_count_gains_nothing() {
        assert_eq!(cap(&[(1, 0, 0, 0), (2, 1 << 40, 9_000, 9_000)], 9_000), 20);
    }
}
