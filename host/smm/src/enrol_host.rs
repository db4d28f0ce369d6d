//! `tunic smm enrol-host`: what a policy must list for this machine.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use tunic_attest::Hex;
use tunic_common::print_report;
use tunic_trusted_path::Firmware;
use tunic_trusted_path::boot::tpm_key_name;

use crate::machine::DEFAULT_TPM;
use crate::tpm::QuotingKey;
use crate::{SIMULATED, endpoint};

#[derive(clap::Args)]
#[command(after_help = "Run this while you still trust the machine's OS: nothing else shows that \
    the key is in a real TPM, and in this one.")]
pub struct Args {
    /// Print only the TPM's key, which needs no firmware and no daemon
    #[arg(long)]
    key_only: bool,
    /// With --key-only: the TPM's device, or swtpm's socket [default: /dev/tpmrm0]
    #[arg(long, value_name = "PATH", requires = "key_only")]
    tpm: Option<PathBuf>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    tpm_key: Hex<32>,
    firmware: Option<Hex<32>>,
    simulated: bool,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let report = if self.key_only {
            let key = QuotingKey::load(&self.tpm.unwrap_or(DEFAULT_TPM.into()))?;
            Report { tpm_key: tpm_key_name(&key.public), firmware: None, simulated: false }
        } else {
            let boot = Firmware::measure(&mut *endpoint::daemon()?)?;
            let (tpm_key, simulated) = (boot.tpm_key, boot.simulated);
            Report { tpm_key, firmware: Some(boot.firmware), simulated }
        };
        print_report(&report, self.json)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.simulated {
            writeln!(f, "# {SIMULATED}.")?;
        }
        writeln!(f, "[trusted_path]")?;
        if let Some(firmware) = self.firmware {
            writeln!(f, "# Sign this only if `make firmware` gives the same.")?;
            writeln!(f, "firmware = [\"{firmware}\"]")?;
        }
        writeln!(f, "tpm_keys = [\"{}\"]", self.tpm_key)
    }
}
