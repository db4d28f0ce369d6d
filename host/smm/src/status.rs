//! `tunic smm status`: a node's start, with no node.

use std::fmt;

use anyhow::{Context, Result};
use serde::{Serialize, Serializer};
use tunic_attest::policy::ClockSource;
use tunic_attest::text::utc;
use tunic_attest::{Hex, X25519Key};
use tunic_common::{now, print_report};
use tunic_trust::TrustArgs;
use tunic_trusted_path::{ClientKey, Clock, Firmware, SECOND, Tampering};

use crate::{SIMULATED, endpoint, terms_of};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trust: TrustArgs,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    simulated: bool,
    firmware: Hex<32>,
    tpm_key: Hex<32>,
    owner: Option<X25519Key>,
    #[serde(flatten)]
    clock: Option<Time>,
}

#[derive(Serialize)]
struct Time {
    time: u64,
    source: ClockSource,
    uncertainty_seconds: Option<u64>,
    host_time: u64,
    #[serde(serialize_with = "as_map")]
    tampering: Tampering,
}

fn as_map<S: Serializer>(tampering: &Tampering, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(*tampering)
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let signed = self.trust.signed_policy()?;
        let terms = terms_of(&signed)?;
        let mut firmware = Firmware::attach(endpoint::daemon()?, terms, ClientKey::generate())?;
        let (boot, owner) = (firmware.measured().clone(), firmware.welcome()?.owner);
        let clock = terms.clock.clone().map(|terms| {
            let clock = Clock::start(firmware, terms, signed.policy().issued)?;
            let health = clock.health().context("the clock has no anchor")?;
            anyhow::Ok(Time {
                time: health.time / SECOND,
                source: health.source,
                uncertainty_seconds: health.uncertainty.map(|error| error.div_ceil(SECOND)),
                host_time: now(),
                tampering: health.tampering,
            })
        });
        let report = Report {
            simulated: boot.simulated,
            firmware: boot.firmware,
            tpm_key: boot.tpm_key,
            owner,
            clock: clock.transpose()?,
        };
        print_report(&report, self.json)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.simulated {
            writeln!(f, "{SIMULATED}.")?;
        }
        writeln!(f, "firmware     {}", self.firmware)?;
        writeln!(f, "TPM key      {}", self.tpm_key)?;
        let owner = self.owner.map(|key| key.to_string());
        writeln!(f, "owner        {}", owner.as_deref().unwrap_or("none yet"))?;
        let Some(clock) = &self.clock else { return Ok(()) };
        let error = clock.uncertainty_seconds.map(|error| format!(", within {error} s"));
        let (time, error) = (utc(clock.time), error.unwrap_or_default());
        writeln!(f, "time         {time}{error}, anchored by {}", clock.source)?;
        writeln!(f, "host's time  {}", utc(clock.host_time))?;
        let caught = clock.tampering.into_iter().filter(|(_, count)| *count > 0);
        let caught: Vec<_> = caught.map(|(source, count)| format!("{source} {count}")).collect();
        let caught = if caught.is_empty() { "none seen".into() } else { caught.join(", ") };
        writeln!(f, "tampering    {caught}")
    }
}
