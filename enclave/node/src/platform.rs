//! Opens the platform that the measured arguments name.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tunic_attest::platform::{Hardware, Simulated, measure};
use tunic_attest::{Measurement, Platform};

use crate::quoting::Host;
use crate::{PROGRAM, files, layout};

/// Where an enclave runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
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

    /// The measurement that a simulated CPU gives an image: its program and, under Gramine, the
    /// trusted libraries. The web server's own code is in libraries, so they always count.
    pub fn simulated_measurement(
        self,
        program: &str,
        file: &Path,
        image: &Path,
    ) -> Result<Measurement> {
        let mut measured = vec![(executable(program).to_string(), file.to_path_buf())];
        if self == Self::Direct || program != PROGRAM {
            let libraries = image.join("lib");
            let mut found: Vec<PathBuf> = fs::read_dir(&libraries)
                .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
                .with_context(|| format!("cannot list {}", libraries.display()))?;
            found.sort();
            for path in found {
                measured.push((path.strip_prefix(image)?.display().to_string(), path));
            }
        }
        measure(&self.to_string(), &measured).context("cannot measure the program")
    }

    /// Opens the platform from inside. Hardware never falls back to simulation.
    pub(crate) fn open(self, folder: &Path, program: &str) -> Result<Arc<dyn Platform>> {
        let (file, image) = match self {
            Self::Sgx | Self::Emulated => {
                return Ok(Arc::new(Hardware::open(Box::new(Host::new(folder)))?));
            }
            Self::Direct => (Path::new("/image").join(executable(program)), "/image".into()),
            Self::Native => ("/proc/self/exe".into(), folder.join("image")),
        };
        let cpu = files::read(&folder.join(layout::SIMULATED_CPU), files::SMALL)?
            .context("there is no simulated CPU; `tunic init --cpu` gives a node one")?;
        let cpu = serde_json::from_slice(&cpu).context("the simulated CPU's file is damaged")?;
        let measurement = self.simulated_measurement(program, &file, &image)?;
        Ok(Arc::new(Simulated::new(cpu, measurement)))
    }

    /// Gives Gramine the key of the encrypted mount.
    pub(crate) fn set_data_key(self, key: &[u8]) -> Result<()> {
        if self != Self::Native {
            fs::write("/dev/attestation/keys/state", key).context("cannot set the data key")?;
        }
        Ok(())
    }
}

/// Where an image keeps the executable of `program`, which is named as policies name it.
pub fn executable(program: &str) -> &'static str {
    if program == PROGRAM { "bin/tor" } else { "bin/lighttpd" }
}

impl fmt::Display for PlatformKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sgx => "sgx",
            Self::Emulated => "emulated",
            Self::Direct => "direct",
            Self::Native => "native",
        })
    }
}

impl FromStr for PlatformKind {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "sgx" => Self::Sgx,
            "emulated" => Self::Emulated,
            "direct" => Self::Direct,
            "native" => Self::Native,
            _ => bail!("not a platform; use sgx, emulated, direct or native"),
        })
    }
}
