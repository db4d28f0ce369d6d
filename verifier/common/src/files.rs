//! Bounded reads and atomic writes, with errors that name the file.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Reads a file of at most `limit` bytes. `what` names it in errors: "policy", "torrc".
pub fn read(what: &str, path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the {what} {}", path.display()))?;
    ensure!(
        bytes.len() <= limit,
        "the {what} {} is larger than the limit of {limit} bytes; is it the right file?",
        path.display()
    );
    Ok(bytes)
}

/// Replaces a file that anyone may read. A reader, or a crash, sees the old or the new content.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    replace(path, bytes.as_ref(), 0o644)
}

/// As [`write()`], for a file that only its owner may read.
pub fn write_private(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    replace(path, bytes.as_ref(), 0o600)
}

/// Makes the names in `folder` outlast a power cut, unless we may only write there.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        opened => opened?.sync_all(),
    }
}

fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let folder = path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let attempt = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        sync_folder(folder)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
