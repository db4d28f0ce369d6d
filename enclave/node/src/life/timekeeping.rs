//! Keeps the trusted clock under the node's policy, and logs what it catches.

use anyhow::Result;
use tunic_attest::SignedPolicy;
use tunic_attest::text::utc;
use tunic_trusted_path::{SECOND, Tampering};

use super::Node;
use crate::{Program, Severity, clock, inputs};

/// Seconds between warnings about faults, which the host can cause at will.
const WARNING_INTERVAL: u64 = 60;

/// What the log has said so far.
#[derive(Default)]
pub(super) struct Logged {
    tampering: Tampering,
    faults: u64,
    faults_at: u64,
}

impl<P: Program> Node<P> {
    /// The host's policy if it may replace the one held, expired or not; else the one held. Expiry
    /// can be judged only once there is a clock, and the held policy may list an older ROM.
    pub(super) fn newest_policy(&self) -> Option<SignedPolicy> {
        inputs::new_policy(&self.vault, self.policy(), 0).ok().flatten().or(self.policy().cloned())
    }

    /// Fails unless the clock is as `policy` demands.
    pub(super) fn follow_clock(&self, policy: Option<&SignedPolicy>) -> Result<()> {
        let Some(signed) = policy else { return Ok(()) };
        let role = self.vault.role();
        let is_new = clock::follow(&self.vault.folder, signed.policy(), role)?;
        if let Some(health) = clock::health().filter(|_| is_new) {
            let (source, time) = (health.source, utc(health.time / SECOND));
            let error = health.uncertainty.map(|it| format!(", within {} s", it.div_ceil(SECOND)));
            let simulated = if health.simulated { " The firmware is SIMULATED." } else { "" };
            let message = format!(
                "The clock is the firmware's, anchored by {source}: {time}{}.{simulated}",
                error.unwrap_or_default()
            );
            self.program.log(Severity::Notice, &message);
        }
        Ok(())
    }

    pub(super) fn report_on_clock(&mut self, now: u64) {
        let Some(health) = clock::health() else { return };
        let logged = &mut self.logged_of_clock;
        let counts = health.tampering.into_iter().zip(logged.tampering);
        for ((source, count), (_, before)) in counts {
            // The metric has every one; the log thins out.
            if count.checked_ilog2() > before.checked_ilog2() {
                let message = format!(
                    "Tampering with the time: {source} has been caught out {count} time(s)."
                );
                self.program.log(Severity::Warn, &message);
            }
        }
        logged.tampering = health.tampering;

        let is_due = health.faults != logged.faults && now >= logged.faults_at + WARNING_INTERVAL;
        if let Some(fault) = health.last_fault.filter(|_| is_due) {
            (logged.faults, logged.faults_at) = (health.faults, now);
            self.program
                .log(Severity::Warn, &format!("The trusted clock got past a fault: {fault}."));
        }
    }
}
