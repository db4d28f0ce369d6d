//! The four platforms.

use std::str::FromStr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// Where an enclave runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum PlatformKind {
    /// Under `gramine-sgx`. The only one that protects anything.
    Sgx,
    /// Under the same loader, on a CPU that `tunic-emulator` stands in for.
    Emulated,
    /// Under `gramine-direct`, on a simulated CPU.
    Direct,
    /// As an ordinary process, on a simulated CPU.
    Native,
}

impl PlatformKind {
    /// What every output must say of a platform that protects nothing.
    pub fn warning(self) -> Option<&'static str> {
        match self {
            Self::Sgx => None,
            Self::Emulated => Some(
                "SIMULATED: the CPU is emulated, so the evidence proves nothing, and the host can \
                 read the enclave's memory and compute its keys",
            ),
            Self::Direct => Some(
                "SIMULATED: the evidence proves nothing, and the files are encrypted under a key \
                 that the host can compute",
            ),
            Self::Native => Some(
                "SIMULATED: the evidence proves nothing, and native seals nothing: the keys lie \
                 in plain files",
            ),
        }
    }

    /// Whether it runs a signed image under Gramine's SGX loader, so that its measurement is
    /// MRENCLAVE.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::Sgx | Self::Emulated)
    }

    /// The file of an image that holds the measurement of secureTCP's stack.
    pub fn stack_pin(self) -> String {
        format!("stack/{self}.pin")
    }
}

impl FromStr for PlatformKind {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let kind = serde_json::from_value(name.into()).ok();
        kind.context("not a platform; use sgx, emulated, direct or native")
    }
}
