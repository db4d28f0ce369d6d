//! Opens the platform that the measured arguments name. Hardware never falls back to simulation.

use std::{env, fs};

use anyhow::{Context, Result, bail};
use tunic_attest::crypto::sha256;
use tunic_attest::platform::{Hardware, QuotingEnclave, Simulated};
use tunic_attest::{Measurement, Platform, PlatformError};

/// The node's simulated CPU. Hardware never reads it.
const SIMULATED_CPU: &str = "input/cpu.json";

/// Only its program ever checks the stack.
struct NoQuotes;

impl QuotingEnclave for NoQuotes {
    fn target_info(&self) -> Result<Vec<u8>, PlatformError> {
        Err(PlatformError::NoQuote("the stack asks for none".into()))
    }

    fn quote(&self, _: Vec<u8>) -> Result<Vec<u8>, PlatformError> {
        self.target_info()
    }
}

pub fn open() -> Result<Box<dyn Platform>> {
    let arguments = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["--enclave", "sgx" | "emulated"] => Ok(Box::new(Hardware::open(Box::new(NoQuotes))?)),
        ["--enclave", "direct" | "native"] => simulated().context("cannot simulate a CPU"),
        _ => bail!("it is not to be started by hand; `tunic run` does that"),
    }
}

/// On a simulated CPU, the stack's measurement is the SHA-256 of its program.
fn simulated() -> Result<Box<dyn Platform>> {
    let cpu = serde_json::from_slice(&fs::read(SIMULATED_CPU).context(SIMULATED_CPU)?)?;
    let measurement = Measurement(sha256(&[&fs::read(env::current_exe()?)?]));
    Ok(Box::new(Simulated::new(cpu, measurement)))
}
