//! The file through which the daemon's clients find it.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tunic_common::files;
use tunic_trusted_path::daemon::{Daemon, Endpoint};

const VARIABLE: &str = "TUNIC_SMM_ENDPOINT";
const DEFAULT: &str = "/run/tunic-smm.json";

/// Where the file is, for every command.
pub fn path() -> PathBuf {
    std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).unwrap_or(DEFAULT.into()).into()
}

pub(crate) fn read(path: &Path) -> Result<Endpoint> {
    serde_json::from_slice(&files::read("daemon's endpoint", path, 4096)?)
        .with_context(|| format!("{} is not a daemon's endpoint", path.display()))
}

/// Writes the file for the daemon's user and group alone.
pub(crate) fn write(path: &Path, endpoint: &Endpoint) -> Result<()> {
    let write = || {
        let path = std::path::absolute(path)?;
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        writeln!(file, "{}", serde_json::to_string(endpoint)?)?;
        file.as_file().set_permissions(Permissions::from_mode(0o640))?;
        anyhow::Ok(file.persist(&path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}; set {VARIABLE} to move it", path.display()))
}

pub(crate) fn daemon() -> Result<Box<Daemon>> {
    let fix = format!("start `tunic smm daemon`, or name its file in {VARIABLE}");
    Ok(Box::new(Daemon::new(read(&path()).context(fix)?)))
}
