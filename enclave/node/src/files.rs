//! Sets of secret files, and the few ways in which a node touches the file system.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tunic_attest::Hex;
use zeroize::Zeroizing;

/// The most that we read of a file that holds text or keys.
pub const SMALL: usize = 4 << 20;

/// Bytes that are wiped when dropped, never printed, and base64 in JSON.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(pub Zeroizing<Vec<u8>>);

/// Files by their relative paths.
pub type Files = BTreeMap<String, Secret>;

impl Secret {
    pub(crate) fn random(len: usize) -> Result<Self> {
        let mut secret = Self::from(vec![0; len]);
        SystemRandom::new().fill(&mut secret.0).map_err(|_| anyhow!("there is no randomness"))?;
        Ok(secret)
    }
}

impl From<Vec<u8>> for Secret {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Zeroizing::new(bytes))
    }
}

impl std::ops::Deref for Secret {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&Zeroizing::new(STANDARD.encode(&self.0)))
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Zeroizing::new(String::deserialize(deserializer)?);
        STANDARD.decode(&*text).map(Self::from).map_err(|_| de::Error::custom("not base64"))
    }
}

/// A write has failed, for a cause that may pass.
#[derive(Debug)]
pub(crate) struct Unwritable(PathBuf, io::Error);

impl Unwritable {
    pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self(path.into(), cause)
    }
}

impl fmt::Display for Unwritable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot write {}: ", self.0.display())?;
        match self.1.kind() {
            // Gramine reports the second as the first.
            ErrorKind::PermissionDenied | ErrorKind::StorageFull => {
                f.write_str("the disk is full, or takes no writes")
            }
            _ => self.1.fmt(f),
        }
    }
}

impl std::error::Error for Unwritable {}

/// The SHA-256 of `bytes`.
pub fn sha256(bytes: &[u8]) -> Hex<32> {
    let mut sum = [0; 32];
    sum.copy_from_slice(digest(&SHA256, bytes).as_ref());
    Hex(sum)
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

/// Makes a folder and its parents. tor wants mode 0700, and Gramine cannot change it later.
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
