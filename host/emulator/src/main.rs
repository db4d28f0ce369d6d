//! Runs a command on a SIMULATED SGX machine, which protects nothing. README.md has the design.

mod aesmd;
mod cpu;
mod driver;
mod enclave;
mod exits;
mod gramine;
mod keys;
mod launch;
mod sigstruct;
mod supervisor;
mod tracee;

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};

use anyhow::{Context, Result};
use clap::Parser;
use tunic_attest::SimulatedCpu;
use tunic_simulation::Vendor;

use crate::exits::Exits;
use crate::gramine::{Cpuid, Tsc};
use crate::supervisor::{Machine, Supervisor};

/// The status for a failure of our own, as `env` and `timeout` have it.
const FAILED: u8 = 125;

/// Run a command on a SIMULATED SGX machine, which protects nothing
#[derive(Parser)]
#[command(version, after_help = "Exit status: the command's, or 125 if it could not be run.")]
struct Args {
    /// The CPU, from `tunic simulate cpu` [default: a new one]
    #[arg(long, value_name = "FILE")]
    cpu: Option<PathBuf>,
    /// Answer as aesmd does on this socket; @NAME is an abstract one
    #[arg(long, value_name = "SOCKET")]
    aesmd: Option<String>,
    /// While this file exists, aesmd fails with the error number in it, or hangs if it is empty
    #[arg(long, value_name = "FILE", env = "TUNIC_EMULATOR_AESMD_FAULT")]
    aesmd_fault: Option<PathBuf>,
    /// What an enclave can do with the time-stamp counter
    #[arg(long, default_value = "usable", env = "TUNIC_EMULATOR_TSC")]
    tsc: Tsc,
    /// Keep the number of enclave exits, by cause, in this JSON file
    #[arg(long, value_name = "FILE", env = "TUNIC_EMULATOR_EXITS")]
    exits: Option<PathBuf>,
    /// The command; its descendants share the machine
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn load_cpu(path: &Path) -> Result<SimulatedCpu> {
    let load = || Ok::<_, anyhow::Error>(serde_json::from_slice(&fs::read(path)?)?);
    load().with_context(|| format!("no CPU at {}; `tunic simulate cpu` makes one", path.display()))
}

fn run(args: Args) -> Result<ExitStatus> {
    launch::require_machine()?;
    let cpu = match &args.cpu {
        Some(path) => load_cpu(path)?,
        None => Vendor::generate(1 << 30).new_cpu(0, Vendor::CURRENT_LEVEL),
    };
    let listener = args.aesmd.as_deref().map(aesmd::listen).transpose()?;

    // The fork comes before the first thread.
    let child = launch::start(&args.command)?;
    launch::forward_signals(child)?;
    if let Some(listener) = listener {
        aesmd::serve(listener, cpu.clone(), args.aesmd_fault);
    }
    let exits = args.exits.map_or_else(Exits::default, Exits::kept_in);
    Ok(Supervisor::new(Machine { cpu, cpuid: Cpuid::new(args.tsc), exits }).run(child))
}

fn main() -> ExitCode {
    match run(Args::parse()) {
        Ok(status) => {
            // End as the command did.
            if let Some(signal) = status.signal() {
                signal_hook::low_level::emulate_default_handler(signal).ok();
            }
            ExitCode::from(status.code().map_or(FAILED, |code| code as u8))
        }
        Err(error) => {
            eprintln!("tunic-emulator: {error:#}");
            ExitCode::from(FAILED)
        }
    }
}
