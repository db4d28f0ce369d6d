//! Files with a secret key, which people keep beside files that they commit.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::files;

/// Makes a key's file, which git ignores. A key that is overwritten is lost for good, so none is.
pub fn create(path: &Path, key: &[u8]) -> Result<()> {
    hide_from_git(path)?;
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(key).and_then(|()| file.sync_all()))
        .and_then(|()| files::sync_folder(&path.with_file_name(".")))
        .with_context(|| format!("cannot make the key {}", path.display()))
}

/// Lists a file in the `.gitignore` beside it. The folder need not be in a repository yet.
pub fn hide_from_git(path: &Path) -> Result<()> {
    let name = path.file_name().with_context(|| format!("{} names no file", path.display()))?;
    let mut pattern = String::from("/");
    for c in name.to_string_lossy().chars() {
        match c {
            '\\' | '*' | '?' | '[' | ' ' => pattern.extend(['\\', c]),
            // No pattern can spell these.
            '\n' | '\r' | char::REPLACEMENT_CHARACTER => pattern.push('*'),
            _ => pattern.push(c),
        }
    }
    let list = path.with_file_name(".gitignore");
    let held = fs::read(&list).unwrap_or_default();
    if String::from_utf8_lossy(&held).lines().any(|line| line == pattern) {
        return Ok(());
    }
    let gap = if held.is_empty() || held.ends_with(b"\n") { "" } else { "\n" };
    let file = OpenOptions::new().append(true).create(true).open(&list);
    file.and_then(|mut file| writeln!(file, "{gap}{pattern}"))
        .with_context(|| format!("cannot list the key {} in {}", path.display(), list.display()))
}
