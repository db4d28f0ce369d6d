//! Opens the platform that the measured arguments name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use tunic_attest::Platform;
use tunic_attest::platform::{Hardware, Simulated};
use tunic_protocol::{PlatformKind, layout};

use crate::files;
use crate::quoting::Host;

/// Hardware never falls back to simulation.
pub fn open(kind: PlatformKind, folder: &Path) -> Result<Arc<dyn Platform>> {
    if kind.is_signed() {
        return Ok(Arc::new(Hardware::open(Box::new(Host::new(folder)))?));
    }
    let cpu = files::read_json(folder, layout::SIMULATED_CPU)
        .context("the simulated CPU's file is damaged")?
        .context("there is no simulated CPU; `tunic init --cpu` gives a node one")?;
    let measurement = files::read_json(folder, layout::SIMULATED_MEASUREMENT)?;
    Ok(Arc::new(Simulated::new(cpu, measurement.context("start the node with `tunic run`")?)))
}

/// Where the enclave finds its own image.
pub fn image(kind: PlatformKind, folder: &Path) -> PathBuf {
    if kind == PlatformKind::Native { folder.join("image") } else { "/image".into() }
}

/// Gives Gramine the key of the encrypted mount.
pub fn set_data_key(kind: PlatformKind, key: &[u8]) -> Result<()> {
    if kind != PlatformKind::Native {
        std::fs::write("/dev/attestation/keys/state", key).context("cannot set the data key")?;
    }
    Ok(())
}
