//! `tunic simulate`: plays the CPU vendor for test networks.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tunic_attest::platform::Simulated;
use tunic_attest::{Claims, Evidence, Measurement, SimulatedCpu};
use tunic_common::{Outcome, files, now, print_report, text};
use tunic_simulation::Vendor;

const VENDOR_FILE: &str = "vendor.json";
const MAX_FILE_LEN: usize = 1 << 20;

/// Make SIMULATED CPUs and collateral, which protect nothing
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Make a vendor: a throwaway attestation root
    Vendor {
        /// Its folder
        dir: PathBuf,
        /// Report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Make a CPU
    Cpu {
        /// The vendor and the form of the report
        #[command(flatten)]
        common: Common,
        /// The file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// Picks the FMSPC
        #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(..i64::from(Vendor::MODELS)))]
        model: u8,
        /// Picks the CPUSVN
        #[arg(long, value_name = "N", default_value_t = Vendor::CURRENT_LEVEL)]
        tcb_level: u8,
        /// Launch debug enclaves
        #[arg(long)]
        debug: bool,
    },
    /// Give a CPU newer or older microcode
    SetTcb {
        /// The vendor and the form of the report
        #[command(flatten)]
        common: Common,
        /// The CPU's file
        #[arg(long, value_name = "FILE")]
        cpu: PathBuf,
        /// Its new level
        #[arg(long, value_name = "N")]
        tcb_level: u8,
        /// Keep its PCK certificate, as with a PCCS that has not been refreshed
        #[arg(long)]
        keep_certificate: bool,
    },
    /// Revoke a CPU's PCK certificate in all later collateral
    Revoke {
        /// The vendor and the form of the report
        #[command(flatten)]
        common: Common,
        /// The CPU's file
        #[arg(long, value_name = "FILE")]
        cpu: PathBuf,
    },
    /// Issue 30 days' collateral for every model
    Collateral {
        /// The vendor and the form of the report
        #[command(flatten)]
        common: Common,
        /// The file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// From now on, call lower levels OutOfDate; this raises the TCB evaluation number
        #[arg(long, value_name = "N")]
        require_tcb_level: Option<u8>,
        /// In this collateral, hold these advisories against every CPU
        #[arg(long, value_name = "ID", value_delimiter = ',')]
        advisories: Vec<String>,
    },
    /// Answer each line of JSON on standard input with evidence, for a made-up directory
    #[command(hide = true)]
    Evidence {
        /// The vendor's folder
        #[arg(long)]
        vendor: PathBuf,
    },
}

/// The options of every command that uses a vendor.
#[derive(Debug, clap::Args)]
pub struct Common {
    /// The vendor's folder
    #[arg(long, value_name = "DIR")]
    vendor: PathBuf,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    simulated: bool,
    done: &'static str,
    file: PathBuf,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SIMULATED: {}: {}", self.done, self.file.display())
    }
}

impl Command {
    /// Runs the command.
    pub fn run(self) -> Result<Outcome> {
        let (done, file, json) = match self {
            Self::Vendor { dir, json } => {
                let file = dir.join(VENDOR_FILE);
                ensure!(!file.exists(), "{} exists; choose another folder", file.display());
                save_vendor(&dir, &Vendor::generate(now()))?;
                ("made a vendor", file, json)
            }
            Self::Cpu { common, out, model, tcb_level, debug } => {
                let mut cpu = load_vendor(&common.vendor)?.new_cpu(model, tcb_level);
                cpu.debug = debug;
                save_cpu(&out, &cpu)?;
                ("made a CPU", out, common.json)
            }
            Self::SetTcb { common, cpu: file, tcb_level, keep_certificate } => {
                let (vendor, mut cpu) = load_both(&common.vendor, &file)?;
                match keep_certificate {
                    true => cpu.cpu_svn = Vendor::cpu_svn(tcb_level),
                    false => vendor.set_tcb_level(&mut cpu, tcb_level),
                }
                save_cpu(&file, &cpu)?;
                ("set the TCB level", file, common.json)
            }
            Self::Revoke { common, cpu: file } => {
                let (mut vendor, cpu) = load_both(&common.vendor, &file)?;
                vendor.revoke(&cpu);
                save_vendor(&common.vendor, &vendor)?;
                ("revoked from the next collateral on", file, common.json)
            }
            Self::Collateral { common, out, require_tcb_level, advisories } => {
                let mut vendor = load_vendor(&common.vendor)?;
                if let Some(level) = require_tcb_level {
                    vendor.require_tcb_level(level);
                    save_vendor(&common.vendor, &vendor)?;
                }
                vendor.advisories = advisories;
                files::write(&out, vendor.collateral(now()).to_json())?;
                ("issued collateral", out, common.json)
            }
            Self::Evidence { vendor } => return issue_evidence(&load_vendor(&vendor)?),
        };
        print_report(&Report { simulated: true, done, file }, json)?;
        Ok(Outcome::Fine)
    }
}

fn issue_evidence(vendor: &Vendor) -> Result<Outcome> {
    #[derive(Deserialize)]
    struct Order {
        /// The same number gives the same CPU.
        cpu: u32,
        measurement: Measurement,
        claims: Claims,
    }
    let mut cpus = HashMap::new();
    for line in io::stdin().lines() {
        let Order { cpu, measurement, claims } = serde_json::from_str(&line?)?;
        let cpu =
            cpus.entry(cpu).or_insert_with(|| vendor.new_cpu(cpu as u8, Vendor::CURRENT_LEVEL));
        let evidence = Evidence::issue(&Simulated::new(cpu.clone(), measurement), &claims)?;
        print_report(&evidence.to_item(), true)?;
    }
    Ok(Outcome::Fine)
}

/// Reads `vendor.json` in `dir`.
pub fn load_vendor(dir: &Path) -> Result<Vendor> {
    load("vendor", &dir.join(VENDOR_FILE))
}

/// Writes `vendor.json` in `dir`, which it makes if need be.
pub fn save_vendor(dir: &Path, vendor: &Vendor) -> Result<()> {
    std::fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    files::write_private(&dir.join(VENDOR_FILE), serde_json::to_vec_pretty(vendor)?)
}

/// Writes a CPU's file.
pub fn save_cpu(path: &Path, cpu: &SimulatedCpu) -> Result<()> {
    files::write_private(path, serde_json::to_vec_pretty(cpu)?)
}

fn load_both(dir: &Path, file: &Path) -> Result<(Vendor, SimulatedCpu)> {
    let (vendor, cpu) = (load_vendor(dir)?, load::<SimulatedCpu>("cpu", file)?);
    ensure!(vendor.made(&cpu), "{} is from another vendor; name that one's folder", file.display());
    Ok((vendor, cpu))
}

fn load<T: serde::de::DeserializeOwned>(kind: &str, path: &Path) -> Result<T> {
    text::read("file", path, MAX_FILE_LEN).and_then(|json| text::parse_json(&json)).with_context(
        || format!("no {kind} at {}; make one with `tunic simulate {kind}`", path.display()),
    )
}
