//! The trusted clock: readings from the firmware, anchored by Roughtime, and interpolated.
//!
//! It has no thread. A read that needs a new reading takes one, and moves any question to a
//! Roughtime server one step on, so a renewal of the anchor never waits for the network. A read
//! that cannot be vouched for does not return a time: it waits, and in the end fails.

use tunic_attest::crypto::random;
use tunic_attest::policy::{ClockSource, ClockTerms};

use crate::boot::Measured;
use crate::fault::check;
use crate::firmware::BRIEF;
use crate::interpolation::{Interpolation, WINDOW};
use crate::operation::Reading;
use crate::roughtime::Question;
use crate::timeline::Anchor;
use crate::{Call, Firmware, Health, PathFault, SECOND};

/// The longest that an anchor serves before a server is asked again.
const RENEWAL_INTERVAL: u64 = 60 * 60 * SECOND;
/// The wait after a renewal has failed.
const RETRY_INTERVAL: u64 = 30 * SECOND;
/// How long a server has to answer.
const ANSWER_TIMEOUT: u64 = 3 * SECOND;
/// The least time between two questions.
const QUESTION_INTERVAL: u64 = SECOND;
/// An outage takes this many failures too, as keyboard input freezes the machine in mid-call.
const LEAST_FAILURES: u32 = 3;

/// The time for one process.
pub struct Clock {
    firmware: Firmware,
    terms: ClockTerms,
    not_before: u64,
    interpolation: Interpolation,
    /// `None` only during [`Self::start`].
    anchor: Option<Anchor>,
    reading: Reading,
    inquiry: Inquiry,
    first_reading: Reading,
    faults: u64,
    last_fault: Option<PathFault>,
    contradictions: u32,
    /// The reading that is being interpolated.
    in_use: Option<Reading>,
    stalls: u32,
}

/// The questions to the policy's servers, one at a time and in turn.
#[derive(Default)]
struct Inquiry {
    /// The question under way, and the reading from before its nonce existed.
    pending: Option<(Question, Reading)>,
    /// When the last one was put, in elapsed time.
    asked_at: Option<u64>,
    /// How many have been put since the last good answer.
    attempts: usize,
}

impl Clock {
    /// Waits for a first anchor. `not_before` is a time that has surely passed, in seconds.
    pub fn start(
        mut firmware: Firmware,
        terms: ClockTerms,
        not_before: u64,
    ) -> Result<Self, PathFault> {
        let reading = firmware.read_clock()?;
        let mut clock = Self {
            firmware,
            terms,
            not_before,
            interpolation: Interpolation::default(),
            anchor: None,
            reading,
            inquiry: Inquiry::default(),
            first_reading: reading,
            faults: 0,
            last_fault: None,
            contradictions: 0,
            in_use: None,
            stalls: 0,
        };
        clock.renew()?;
        Ok(clock)
    }

    /// The time since 1970, when the host's counter shows `counter`. After an error, the caller
    /// must do nothing that depends on the time.
    pub fn now(&mut self, counter: u64) -> Result<u64, PathFault> {
        self.interpolation.read(counter).map_or_else(|| self.renew(), Ok)
    }

    /// The time from a new reading.
    pub fn renew(&mut self) -> Result<u64, PathFault> {
        self.interpolation.expire();
        let (began, earlier_faults, mut failures) = (self.firmware.host.counter(), self.faults, 0);
        // At the start, every server has its turn on top of that.
        let turns = if self.anchor.is_none() { self.terms.roughtime.len() as u64 } else { 0 };
        let max_outage = u64::from(self.terms.max_outage) * SECOND + turns * ANSWER_TIMEOUT;
        loop {
            match self.attempt() {
                Ok(time) => return Ok(time),
                Err(fault @ PathFault::Backwards(_)) => return Err(fault),
                Err(PathFault::Unanchored) => {}
                Err(fault) => self.note(fault),
            }
            failures += 1;
            let waited = self.firmware.host.counter().abs_diff(began);
            if failures >= LEAST_FAILURES && waited >= max_outage {
                let cause = self.last_fault.clone().filter(|_| self.faults > earlier_faults);
                return Err(cause.unwrap_or(PathFault::Unanchored));
            }
            // A session that was only displaced is back at the second attempt.
            if failures > 1 {
                self.firmware.host.pause();
            }
        }
    }

    /// Takes the place of `earlier`, and never gives a time before one that it has given.
    pub fn continuing(mut self, earlier: &Self) -> Result<Self, PathFault> {
        (self.interpolation, self.in_use) = (earlier.interpolation.clone(), None);
        self.renew().map(|_| self)
    }

    /// The terms that it keeps.
    pub fn terms(&self) -> &ClockTerms {
        &self.terms
    }

    /// The firmware that it reads.
    pub fn measured(&self) -> &Measured {
        self.firmware.measured()
    }

    /// The state at the newest reading.
    pub fn health(&self) -> Option<Health> {
        let (now, first) = (&self.reading, &self.first_reading);
        self.anchor.map(|anchor| Health {
            time: self.interpolation.latest(),
            source: anchor.source,
            anchor_age: anchor.age(now),
            max_anchor_age: self.max_anchor_age(),
            uncertainty: anchor.uncertainty(now),
            tampering: [
                ("rtc", now.rtc_faults.saturating_add(anchor.belies_rtc().into())),
                ("hpet", now.hpet_faults.saturating_sub(first.hpet_faults)),
                ("pm", now.pm_faults.saturating_sub(first.pm_faults)),
                ("tsc", now.breaks),
                ("roughtime", self.contradictions),
                ("counter", self.stalls),
            ],
            faults: self.faults,
            last_fault: self.last_fault.clone(),
            simulated: self.measured().simulated,
        })
    }

    fn attempt(&mut self) -> Result<u64, PathFault> {
        // The answer comes first, so that the reading is from after it.
        let answer = self.collect();
        let asked = self.firmware.host.counter();
        self.reading = self.firmware.read_clock()?;
        let answered = self.firmware.host.counter();

        self.settle(&answer).unwrap_or_else(|fault| self.note(fault));
        if self.may_use_rtc() {
            let anchor = Anchor::from_rtc(&self.reading, self.not_before);
            self.anchor = anchor.map_err(|fault| self.note(fault)).ok();
        }
        self.ask_if_due().unwrap_or_else(|fault| self.note(fault));
        let anchor = self.sound_anchor().ok_or(PathFault::Unanchored)?;

        // The clock stands still for an anchor that is behind, but not for long.
        let time = anchor.time(&self.reading);
        let behind = self.interpolation.latest().saturating_sub(time) / SECOND;
        check(behind <= 2 * u64::from(self.terms.max_error), PathFault::Backwards(behind))?;
        self.check_counter(answered);
        self.interpolation.restart(time, asked, answered);
        self.interpolation.read(answered).ok_or(PathFault::Delayed)
    }

    /// Counts a stall if the firmware has seen more time pass than the host's counter admits.
    fn check_counter(&mut self, answered: u64) {
        let now = self.reading;
        if let Some(earlier) = self.in_use.replace(now).filter(|it| it.breaks == now.breaks) {
            let passed = now.elapsed.saturating_sub(earlier.elapsed);
            let hidden = passed.saturating_sub(self.interpolation.longest_since(answered));
            self.stalls = self.stalls.saturating_add((hidden > WINDOW + passed / 100).into());
        }
    }

    fn max_anchor_age(&self) -> Option<u64> {
        let most = u64::from(self.terms.max_anchor_age) * SECOND;
        (self.anchor?.source == ClockSource::Roughtime).then_some(most)
    }

    fn sound_anchor(&self) -> Option<Anchor> {
        let anchor = self.anchor.filter(|anchor| anchor.holds_at(&self.reading))?;
        self.max_anchor_age().is_none_or(|most| anchor.age(&self.reading) <= most).then_some(anchor)
    }

    /// Only at the start, and once every server has had its turn.
    fn may_use_rtc(&self) -> bool {
        self.terms.allow_rtc
            && self.anchor.is_none()
            && self.inquiry.pending.is_none()
            && self.inquiry.attempts >= self.terms.roughtime.len()
    }

    fn note(&mut self, fault: PathFault) {
        self.contradictions += u32::from(fault == PathFault::Contradiction);
        self.faults += 1;
        self.last_fault = Some(fault);
    }

    /// The server's datagram; empty while there is none.
    fn collect(&mut self) -> Vec<u8> {
        if self.inquiry.pending.is_none() {
            return Vec::new();
        }
        self.firmware.host.call(Call::CollectTime, &[], BRIEF).unwrap_or_else(|fault| {
            self.inquiry.pending = None;
            self.note(fault);
            Vec::new()
        })
    }

    /// Ends the question under way, if it has its answer or has had its time.
    fn settle(&mut self, packet: &[u8]) -> Result<(), PathFault> {
        let now = self.reading;
        let is_over = |(_, before): &mut (_, Reading)| {
            !packet.is_empty() || now.elapsed.abs_diff(before.elapsed) >= ANSWER_TIMEOUT
        };
        let Some((question, before)) = self.inquiry.pending.take_if(is_over) else { return Ok(()) };
        check(!packet.is_empty(), PathFault::Unanchored)?;
        let answer = question.verify(packet)?;
        let anchor = Anchor::from_roughtime(answer, &before, &now, self.terms.max_error)?;
        self.anchor = Some(self.anchor.map_or(Ok(anchor), |earlier| anchor.succeeding(&earlier))?);
        self.inquiry.attempts = 0;
        Ok(())
    }

    fn ask_if_due(&mut self) -> Result<(), PathFault> {
        let Inquiry { pending, asked_at, attempts } = &self.inquiry;
        let interval = match self.max_anchor_age() {
            _ if self.sound_anchor().is_none() => QUESTION_INTERVAL,
            Some(most) if *attempts == 0 => RENEWAL_INTERVAL.min(most / 4),
            Some(most) => RETRY_INTERVAL.min(most / 8),
            None => RETRY_INTERVAL,
        };
        let is_due = asked_at.is_none_or(|at| self.reading.elapsed.abs_diff(at) >= interval);
        let servers = &self.terms.roughtime;
        if pending.is_some() || !is_due || servers.is_empty() {
            return Ok(());
        }
        let server = &servers[attempts % servers.len()];
        let question = Question::new(server.key, &random());
        self.inquiry.asked_at = Some(self.reading.elapsed);
        self.inquiry.attempts += 1;
        let len = (server.address.len() as u16).to_be_bytes();
        let body = [&len, server.address.as_bytes(), question.packet()].concat();
        self.firmware.host.call(Call::AskTime, &body, BRIEF)?;
        self.inquiry.pending = Some((question, self.reading));
        Ok(())
    }
}

#[cfg(test)]
mod tests;
