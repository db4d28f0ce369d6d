//! What a clock reports about itself.

use tunic_attest::policy::ClockSource;
use tunic_protocol::metrics::{by_label, plain};

use crate::{PathFault, SECOND};

/// How often each source of time was caught out, by name:
///
/// - `rtc`: it was wrong at boot, or has been set since.
/// - `hpet`, `pm`: the HPET or the ACPI PM timer disagreed. Linux resets the HPET as it boots, so
///   these count from the clock's start.
/// - `tsc`: it broke since boot. Each time, the clock needs a new anchor.
/// - `roughtime`: a signed answer contradicted the anchor.
/// - `counter`: the host's counter hid time that had passed, so that the clock lagged until this
///   was seen.
pub type Tampering = [(&'static str, u32); 6];

/// A clock's state at its newest reading.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    /// The latest time given out, since 1970.
    pub time: u64,
    /// What anchors it.
    pub source: ClockSource,
    /// The anchor's age.
    pub anchor_age: u64,
    /// The age at which the clock is lost; `None` for the RTC.
    pub max_anchor_age: Option<u64>,
    /// How wrong the time can be, before interpolation; `None` for the RTC.
    pub uncertainty: Option<u64>,
    /// What was caught.
    pub tampering: Tampering,
    /// How many readings and Roughtime answers failed.
    pub faults: u64,
    /// The newest of those.
    pub last_fault: Option<PathFault>,
    /// The firmware is the simulator, and protects nothing.
    pub simulated: bool,
}

impl Health {
    /// Prometheus text. The host knows all of it already. `host_time` is its own time since 1970.
    pub fn metrics(&self, host_time: u64) -> String {
        let seconds = |time: u64| i128::from(time / SECOND);
        let offset = (i128::from(host_time) - i128::from(self.time)) / i128::from(SECOND);
        let uncertainty = self.uncertainty.map(|error| error.div_ceil(SECOND).into());
        let gauges = [
            ("trusted", "1 while the node is on the firmware's clock", Some(1)),
            ("time_seconds", "The trusted time", Some(seconds(self.time))),
            ("host_offset_seconds", "How far the host's clock is ahead", Some(offset)),
            ("anchor_age_seconds", "Time since the last anchor", Some(seconds(self.anchor_age))),
            (
                "anchor_max_age_seconds",
                "The anchor's age at which the node stops",
                self.max_anchor_age.map(seconds),
            ),
            ("uncertainty_seconds", "How wrong the trusted time can be", uncertainty),
        ];
        let mut text = String::new();
        for (name, help, value) in gauges {
            text += &plain(&format!("tunic_clock_{name}"), help, value);
        }
        let help = "Times that a source was caught out";
        text += &by_label("tunic_clock_tampering_total", help, "source", self.tampering);
        let help = "Readings and Roughtime answers that failed";
        text + &plain("tunic_clock_faults_total", help, Some(self.faults))
    }
}
