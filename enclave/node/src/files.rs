//! The few ways in which a node touches the file system.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tunic_protocol::{Files, Secret};

/// The most that we read of a file that holds text or keys.
pub const SMALL: usize = 4 << 20;

/// A write has failed, for a cause that may pass.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {0}: {1}")]
pub(crate) struct Unwritable(PathBuf, String);

impl Unwritable {
    pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| match cause.kind() {
            // Gramine reports the second as the first.
            ErrorKind::PermissionDenied | ErrorKind::StorageFull => {
                Self(path.into(), "the disk is full, or takes no writes".into())
            }
            _ => Self(path.into(), cause.to_string()),
        }
    }
}

/// Whether `name` names something inside a folder, and prints harmlessly.
pub fn is_plain_name(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-+@".contains(&byte);
    (1..=128).contains(&name.len()) && !name.starts_with('.') && name.bytes().all(plain)
}

/// Reads a file of at most `limit` bytes. `None` if there is none.
pub fn read(path: &Path, limit: usize) -> Result<Option<Secret>> {
    let mut bytes = Secret::default();
    let too_many = limit as u64 + 1;
    let fill = |file: File| {
        // A buffer that grows leaves copies behind that nobody wipes.
        bytes.0.try_reserve_exact(file.metadata()?.len().min(too_many) as usize)?;
        file.take(too_many).read_to_end(&mut bytes.0)
    };
    match File::open(path).and_then(fill) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result.with_context(|| format!("cannot read {}", path.display()))?,
    };
    ensure!(bytes.len() <= limit, "{} is larger than {limit} bytes", path.display());
    Ok(Some(bytes))
}

/// Reads the host's file `name` in a node's `folder`. `None` if there is none. An error may quote it.
pub fn read_json<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<Option<T>> {
    let Some(json) = read(&folder.join(name), SMALL)? else { return Ok(None) };
    serde_json::from_slice(&json).map(Some).with_context(|| format!("{name} is malformed"))
}

/// Makes a folder and its parents, for their owner alone. Gramine cannot change the mode later.
pub fn make_folder(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    Ok(made.map_err(Unwritable::at(path))?)
}

/// Writes a file through to the disk.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    create(path, bytes).map(drop)
}

fn create(path: &Path, bytes: &[u8]) -> Result<File> {
    path.parent().map_or(Ok(()), make_folder)?;
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
    let fill = |mut file: File| file.write_all(bytes).and_then(|()| file.sync_all()).map(|()| file);
    Ok(file.and_then(fill).map_err(Unwritable::at(path))?)
}

/// Replaces a file so that a reader, or a crash, sees the old content or the new. Not for the
/// encrypted mount, where a rename is not atomic.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let temporary = path.with_added_extension("tmp");
    let file = create(&temporary, bytes)?;
    // Gramine ignores the sync of a folder. On ext4, XFS and Btrfs, that of the file covers its name.
    let renamed = fs::rename(&temporary, path).and_then(|()| file.sync_all());
    Ok(renamed.map_err(Unwritable::at(path))?)
}

/// As [`replace`], for public JSON.
pub fn replace_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, &serde_json::to_vec(value)?)
}

/// Writes a set of files under `folder`.
pub fn write_all(folder: &Path, files: &Files) -> Result<()> {
    make_folder(folder)?;
    files.iter().try_for_each(|(name, bytes)| {
        ensure!(name.split('/').all(is_plain_name), "{name:?} is not a usable file name");
        write(&folder.join(name), bytes)
    })
}

/// Every file under `folder`, without opening any.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            found.extend(list(&entry.path())?);
        } else {
            found.push(entry.path());
        }
    }
    Ok(found)
}

/// Removes a file or a tree as far as it can. Gramine hides its recovery files, so folders that
/// hold them stay until the host sweeps.
pub fn remove(path: &Path) {
    if fs::remove_file(path).is_err() {
        fs::read_dir(path).into_iter().flatten().flatten().for_each(|entry| remove(&entry.path()));
        fs::remove_dir(path).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_into_one_buffer_and_only_up_to_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        write(&path, &[7; 5000]).unwrap();
        let secret = read(&path, 5000).unwrap().unwrap();
        assert_eq!((&*secret, secret.0.capacity()), (&[7; 5000][..], 5000));
        let error = read(&path, 4999).err().unwrap();
        assert!(error.to_string().contains("larger than 4999 bytes"), "{error}");
    }

    #[test]
    fn names_from_outside_cannot_leave_the_folder() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["../output/key", "/output/key", "keys/../../key", "keys//key", "a\nb", ""] {
            let files = Files::from([(name.to_string(), Secret::default())]);
            assert!(write_all(&folder.path().join("work"), &files).is_err(), "{name:?}");
        }
        assert_eq!(list(folder.path()).unwrap(), Vec::<PathBuf>::new());
    }
}
