//! Ties the firmware's elapsed time to the calendar.
//!
//! An anchor is a range for the date at which the module started. A server signs its time
//! somewhere between a reading taken before our nonce left and one asked for after the answer
//! came, so whatever the host delays only widens the range.

use tunic_attest::policy::ClockSource;

use crate::fault::check;
use crate::operation::Reading;
use crate::roughtime::Answer;
use crate::{PathFault, SECOND};

/// How fast or slow the firmware's clock may run, in parts per million.
const DRIFT_PPM: u64 = 500;

/// The date of the module's start. Wide integers keep a wild answer from overflowing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Anchor {
    /// What it rests on.
    pub source: ClockSource,
    /// The date that we go by, from `earliest` to `latest`.
    start: i128,
    earliest: i128,
    latest: i128,
    set_at: Reading,
}

fn nanos(seconds: impl Into<i128>) -> i128 {
    seconds.into() * i128::from(SECOND)
}

/// How far the firmware's clock may stray in this time.
fn drift(time: u64) -> i128 {
    (time / 1_000_000 * DRIFT_PPM).into()
}

fn saturated(time: i128) -> u64 {
    time.clamp(0, i64::MAX.into()) as u64
}

impl Anchor {
    /// From an answer that came between two readings. `max_error` is in seconds.
    pub fn from_roughtime(
        answer: Answer,
        before: &Reading,
        after: &Reading,
        max_error: u32,
    ) -> Result<Self, PathFault> {
        check(
            before.breaks == after.breaks,
            PathFault::Roughtime("came across a break in the TSC"),
        )?;
        let (midpoint, radius) = (nanos(answer.midpoint), nanos(answer.radius));
        let earliest = midpoint - radius - i128::from(after.elapsed);
        // Servers cut their time down to whole seconds.
        let latest = midpoint + radius + nanos(1) - i128::from(before.elapsed);
        let error = (latest - earliest) / 2;
        check(
            (0..=nanos(max_error)).contains(&error),
            PathFault::Vague { error: saturated(error).div_ceil(SECOND), most: max_error },
        )?;
        let source = ClockSource::Roughtime;
        Ok(Self { source, start: earliest + error, earliest, latest, set_at: *after })
    }

    /// From the RTC at boot. `not_before` is a time that has surely passed, in seconds.
    pub fn from_rtc(reading: &Reading, not_before: u64) -> Result<Self, PathFault> {
        check(reading.rtc_at_boot != 0, PathFault::Rtc("it held no date at boot"))?;
        check(reading.breaks == 0, PathFault::Rtc("the TSC has been tampered with since boot"))?;
        let start = nanos(reading.rtc_at_boot);
        // The RTC counts whole seconds, and a signer's clock may be a little ahead of it.
        check(
            start + i128::from(reading.elapsed) + nanos(60) >= nanos(not_before),
            PathFault::Rtc("its date is before the policy was issued; set it, and reboot"),
        )?;
        let source = ClockSource::Rtc;
        Ok(Self { source, start, earliest: start, latest: start, set_at: *reading })
    }

    /// This anchor in place of an `earlier` one, moving the time no more than it must. Two answers
    /// that cannot both be true mean that a server lies or the timers were bent: the second is
    /// refused.
    pub fn succeeding(mut self, earlier: &Self) -> Result<Self, PathFault> {
        if earlier.source == ClockSource::Roughtime && earlier.holds_at(&self.set_at) {
            let drift = drift(earlier.age(&self.set_at));
            check(
                self.earliest <= earlier.latest + drift && earlier.earliest - drift <= self.latest,
                PathFault::Contradiction,
            )?;
            self.start = earlier.start.clamp(self.earliest, self.latest);
        }
        Ok(self)
    }

    /// Whether the elapsed time has been sound from this anchor to `reading`.
    pub fn holds_at(&self, reading: &Reading) -> bool {
        reading.breaks == self.set_at.breaks
    }

    /// The time since 1970 at `reading`.
    pub fn time(&self, reading: &Reading) -> u64 {
        saturated(self.start + i128::from(reading.elapsed))
    }

    /// The time from this anchor to `reading`.
    pub fn age(&self, reading: &Reading) -> u64 {
        reading.elapsed.saturating_sub(self.set_at.elapsed)
    }

    /// How wrong [`Self::time`] can be. Nothing bounds that for the RTC.
    pub fn uncertainty(&self, reading: &Reading) -> Option<u64> {
        let error = (self.start - self.earliest).max(self.latest - self.start);
        (self.source == ClockSource::Roughtime).then(|| saturated(error + drift(self.age(reading))))
    }

    /// Whether the RTC at boot was more than a minute from where this anchor puts it.
    pub fn belies_rtc(&self) -> bool {
        let slack = nanos(60) + drift(self.set_at.elapsed);
        let rtc = nanos(self.set_at.rtc_at_boot);
        self.set_at.breaks == 0 && !(self.earliest - slack..=self.latest + slack).contains(&rtc)
    }
}
