//! What an enclave asks of its CPU: who am I, a quote, a report, a sealing key.

mod hardware;
pub mod report;
pub mod simulated;

use std::io;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub use hardware::{Hardware, QuotingEnclave};
pub use simulated::{Simulated, SimulatedCpu};

use crate::quote::Processor;
use crate::{Hex, Measurement, Origin};

/// SGX hardware, or its simulation.
pub trait Platform: Send + Sync {
    /// This enclave as the CPU sees it.
    fn report(&self) -> Result<OwnReport, PlatformError>;

    /// A DCAP quote over `report_data`. On hardware it passes through the host, and may take
    /// a minute.
    fn quote(&self, report_data: &[u8; 64]) -> Result<Vec<u8>, PlatformError>;

    /// A report over `report_data`. Only the build `target` can check it, on this CPU and with
    /// this enclave's attributes.
    fn report_for(
        &self,
        target: &Measurement,
        report_data: &[u8; 64],
    ) -> Result<LocalReport, PlatformError>;

    /// The key of the MACs on reports for this enclave.
    fn report_key(&self, key_id: &[u8; 32]) -> Result<Zeroizing<[u8; 16]>, PlatformError>;

    /// A key that depends on the CPU, MRENCLAVE, the debug bit and both arguments. Versions above
    /// the current ones give [`PlatformError::VersionTooHigh`].
    fn seal_key(
        &self,
        versions: &SecurityVersions,
        key_id: &[u8; 32],
    ) -> Result<Zeroizing<[u8; 16]>, PlatformError>;
}

/// An SGX REPORT, as the CPU lays it out: the body, a key id and a MAC.
pub type LocalReport = [u8; report::MAC + 16];

/// An enclave's view of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwnReport {
    /// MRENCLAVE.
    pub measurement: Measurement,
    /// The current security versions.
    pub versions: SecurityVersions,
}

/// The numbers that rise when a flaw is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[display("CPUSVN {cpu_svn}, ISVSVN {isv_svn}, CONFIGSVN {config_svn}")]
pub struct SecurityVersions {
    /// Of microcode and firmware.
    pub cpu_svn: Hex<16>,
    /// Of the enclave, from its SIGSTRUCT.
    pub isv_svn: u16,
    /// Of its launch configuration.
    pub config_svn: u16,
}

impl SecurityVersions {
    pub(crate) fn to_bytes(self) -> Vec<u8> {
        [&self.cpu_svn.0[..], &self.isv_svn.to_be_bytes(), &self.config_svn.to_be_bytes()].concat()
    }
}

/// Why the platform did not deliver.
#[derive(Debug, thiserror::Error)]
pub enum PlatformError {
    /// There is no enclave around this process.
    #[error("this is not an SGX enclave; start it with `tunic run`")]
    NoSgx,
    /// A file under `/dev/attestation` failed.
    #[error("/dev/attestation/{file} failed ({cause})")]
    Device {
        /// Its name.
        file: &'static str,
        /// The failure.
        cause: io::Error,
    },
    /// The host has given no quote, for this cause.
    #[error("the host gives no quote: {0}; `tunic doctor` has the fix")]
    NoQuote(String),
    /// A sealing key was asked for under versions that the platform has not reached.
    #[error("the CPU gives no key for a security version above its own")]
    VersionTooHigh,
    /// EGETKEY failed in another way.
    #[error("EGETKEY failed with SGX error {0}")]
    GetKey(u32),
    /// The claims or the quote do not make evidence.
    #[error("cannot make evidence: {0}")]
    Evidence(String),
    /// The cryptographic library refused a key or a length.
    #[error("a key is unusable; a simulated CPU's file may be damaged, so make a new one")]
    Cryptography,
}

/// The origin of an identity that is made now, on a CPU whose FMSPC is `model`.
///
/// The CPUSVN comes from the CPU. The FMSPC comes from a certificate that the host supplies and
/// that a newborn has no collateral to check, so verifiers put it right: see [`Origin::was_in`].
pub fn birth(
    platform: &dyn Platform,
    model: Hex<6>,
    policy_version: u64,
) -> Result<Origin, PlatformError> {
    let cpu_svn = [(model, platform.report()?.versions.cpu_svn)].into();
    Ok(Origin::Born { policy_version, cpu_svn })
}

/// This CPU's FMSPC, from a certificate that the host supplies and that nothing here checks.
pub fn own_model(platform: &dyn Platform) -> Result<Hex<6>, PlatformError> {
    let processor = Processor::dangerously_unverified(&platform.quote(&[0; 64])?);
    Ok(processor.map_err(|refusal| PlatformError::Evidence(refusal.detail))?.fmspc)
}

/// Whether no component of `cpu_svn` is below that of `minimum`.
pub(crate) fn reaches(cpu_svn: &Hex<16>, minimum: &Hex<16>) -> bool {
    cpu_svn.0.iter().zip(&minimum.0).all(|(have, need)| have >= need)
}
