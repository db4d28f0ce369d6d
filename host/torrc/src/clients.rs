//! Reads which clients may reach an onion service.
//!
//! tor takes a service without a valid key for a public one. So whatever might be a key that we
//! cannot read is an error.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tunic_common::files;

use crate::encoding;

const MAX_BYTES: usize = 4096;

/// The `.auth` files of the service in `folder`: each file's name and its one line.
pub fn read(folder: &Path) -> Result<BTreeMap<String, String>> {
    let folder = folder.join("authorized_clients");
    let mut clients = BTreeMap::new();
    if is_absent(&folder) {
        return Ok(clients);
    }
    let unreadable = || {
        let folder = folder.display();
        format!("cannot tell whether the service is private; make {folder} readable")
    };
    for file in fs::read_dir(&folder).with_context(unreadable)? {
        let file = file.with_context(unreadable)?;
        let name = file.file_name().to_string_lossy().into_owned();
        if name.ends_with(".auth") {
            clients.insert(name, read_key(&file.path())?);
        }
    }
    Ok(clients)
}

/// Whether nothing is there, as opposed to something out of reach or a link to nowhere.
fn is_absent(path: &Path) -> bool {
    for ancestor in path.ancestors() {
        // Rebuilt from its components, as a final slash would make the system follow a link.
        match ancestor.components().as_path().symlink_metadata() {
            Ok(_) => return ancestor != path && ancestor.is_dir(),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(_) => return false,
        }
    }
    true
}

fn read_key(path: &Path) -> Result<String> {
    let bytes = files::read("client key", path, MAX_BYTES)?;
    let text = encoding::normalise(&bytes).unwrap_or_default();
    let line = String::from_utf8_lossy(&text).trim().to_string();
    let is_base32 = |c: char| c.is_ascii_alphabetic() || matches!(c, '2'..='7');
    let key = line.strip_prefix("descriptor:x25519:").unwrap_or_default();
    ensure!(
        key.len() == 52 && key.chars().all(is_base32),
        "{} is not one line `descriptor:x25519:KEY` with 52 characters of base32; correct or \
         remove it",
        path.display()
    );
    Ok(line)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn keys_are_read_and_other_files_ignored() {
        let service = tempfile::tempdir().unwrap();
        assert!(read(&service.path().join("new/service")).unwrap().is_empty());
        let folder = service.path().join("authorized_clients");
        let key = format!("descriptor:x25519:{}", "A".repeat(52));
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("alice.auth"), format!("\u{feff}{key}\r\n")).unwrap();
        fs::write(folder.join("notes.txt"), "x").unwrap();
        assert_eq!(read(service.path()).unwrap(), [("alice.auth".into(), key)].into());
    }

    #[test]
    fn a_broken_key_is_an_error() {
        let service = tempfile::tempdir().unwrap();
        let folder = service.path().join("authorized_clients");
        fs::create_dir(&folder).unwrap();
        for text in ["", "descriptor:x25519:SHORT", &format!("descriptor:x25519:{:052}", 1)] {
            fs::write(folder.join("alice.auth"), text).unwrap();
            assert!(read(service.path()).unwrap_err().to_string().contains("alice.auth"));
        }
    }

    #[test]
    fn a_folder_out_of_reach_is_an_error() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        fs::write(at("file"), "").unwrap();
        symlink("unmounted", at("link")).unwrap();
        symlink("unmounted", at("authorized_clients")).unwrap();
        for service in ["file", "link", "link/", "link/service", ""] {
            let error = read(&at(service)).unwrap_err().to_string();
            assert!(error.contains("whether the service is private"), "{service}: {error}");
        }
    }
}
