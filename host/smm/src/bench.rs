//! `tunic smm bench`: what a reading of the clock costs, beside an SMI that does nothing.

use std::fmt;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;
use tunic_common::print_report;
use tunic_dlsym::host_clock;
use tunic_trust::TrustArgs;
use tunic_trusted_path::daemon::Daemon;
use tunic_trusted_path::interpolation::MOST_READS;
use tunic_trusted_path::{Call, ClientKey, Clock, Firmware, Host, PathFault};

use crate::machine::Devices;
use crate::{SIMULATED, daemon, terms_of};

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    devices: Devices,
    #[command(flatten)]
    trust: TrustArgs,
    /// How often to take each measure, turn by turn
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

/// Medians.
#[derive(Serialize)]
struct Report {
    simulated: bool,
    rounds: u32,
    empty_smi_ns: u128,
    /// Sealing, the SMI and opening.
    authenticated_ns: u128,
    daemon_empty_smi_ns: u128,
    /// As a node takes it.
    daemon_authenticated_ns: u128,
    /// With the read of the host's counter.
    interpolated_read_ns: u128,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let signed = self.trust.signed_policy()?;
        let terms = terms_of(&signed)?;
        let clock_terms = terms.clock.clone().context("the policy has no [trusted_path.clock]")?;
        let machine = self.devices.open()?;
        let (listener, endpoint) = daemon::listen(None)?;
        let served = machine.clone();
        std::thread::spawn(move || daemon::serve(&listener, endpoint.cookie, &served));

        let attach = |host: Box<dyn Host>| Firmware::attach(host, terms, ClientKey::generate());
        let (mut mailbox, mut relayed) = (machine.client(), Daemon::new(endpoint));
        let mut direct = attach(Box::new(machine.client()))?;
        let firmware = attach(Box::new(Daemon::new(endpoint)))?;
        let mut clock = Clock::start(firmware, clock_terms, signed.policy().issued)?;

        // As many reads as the reading before them still serves.
        let reads = MOST_READS - 1;
        let interpolate = |clock: &mut Clock| {
            let counter = || host_clock::read(libc::CLOCK_MONOTONIC);
            (0..reads).try_for_each(|_| black_box(clock.now(counter())).map(drop))
        };
        let mut samples: [Vec<u128>; 5] = Default::default();
        for _ in 0..self.rounds {
            // Whichever came first after the reads would find cold caches.
            mailbox.call(Call::Ping, &[], PATIENCE).and_then(|_| direct.read_clock())?;
            let round = [
                timed(|| mailbox.call(Call::Ping, &[], PATIENCE))?,
                timed(|| direct.read_clock())?,
                timed(|| relayed.call(Call::Ping, &[], PATIENCE))?,
                timed(|| clock.renew())?,
                timed(|| interpolate(&mut clock))? / u128::from(reads),
            ];
            samples.iter_mut().zip(round).for_each(|(all, one)| all.push(one));
        }
        let [empty, reading, daemon_empty, daemon_reading, interpolated] = samples.map(median);
        let report = Report {
            simulated: direct.measured().simulated,
            rounds: self.rounds,
            empty_smi_ns: empty,
            authenticated_ns: reading,
            daemon_empty_smi_ns: daemon_empty,
            daemon_authenticated_ns: daemon_reading,
            interpolated_read_ns: interpolated,
        };
        print_report(&report, self.json)
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T, PathFault>) -> Result<u128, PathFault> {
    let start = Instant::now();
    work().map(|_| start.elapsed().as_nanos())
}

fn median(mut samples: Vec<u128>) -> u128 {
    samples.sort_unstable();
    samples[samples.len() / 2]
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.simulated {
            writeln!(f, "{SIMULATED}.")?;
        }
        writeln!(f, "{:<20}{:>12}{:>12}", "median, in ns", "empty SMI", "reading")?;
        for (path, empty, reading) in [
            ("at the mailbox", self.empty_smi_ns, self.authenticated_ns),
            ("through the daemon", self.daemon_empty_smi_ns, self.daemon_authenticated_ns),
        ] {
            writeln!(f, "{path:<20}{empty:>12}{reading:>12}")?;
        }
        writeln!(f, "{:<32}{:>12}", "interpolated", self.interpolated_read_ns)
    }
}
