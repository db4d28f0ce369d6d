//! Copies the public files that options name, since the enclave sees none of the host's paths.

use std::fs;
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use tunic_attest::crypto::sha256;
use tunic_common::files;
use tunic_torrc::{Entry, Finding, Kind, Source, is_input};

use super::flatten::Torrc;

/// Several times the size of tor's IPv6 GeoIP file.
const MAX_BYTES: usize = 128 << 20;

/// A torrc's entries with each input's path replaced by a plain name.
#[derive(Default)]
pub struct Inputs {
    pub entries: Vec<Entry>,
    /// Name and content, each name once.
    pub files: Vec<(String, Vec<u8>)>,
    pub notices: Vec<Finding>,
}

impl Inputs {
    pub fn collect(torrc: &Torrc) -> Self {
        let mut inputs =
            Self { entries: torrc.entries.clone(), files: Vec::new(), notices: Vec::new() };
        for (index, entry) in torrc.entries.iter().enumerate() {
            let Some(option) = entry.option.as_deref().filter(|name| is_input(name)) else {
                continue;
            };
            if entry.given().is_empty() {
                continue;
            }
            let name = inputs.add(option, &torrc.resolve(entry.given())).unwrap_or_else(|error| {
                let (name, reason) = missing(option, &error);
                let notice = Finding::about(Source::Torrc, index, entry, Kind::SetAside, &reason);
                inputs.notices.push(notice);
                name
            });
            inputs.entries[index].value = name;
        }
        inputs
    }

    /// Reads a file and returns its name inside. Gramine caches the size that goes with a name, so
    /// new content needs a new one.
    pub fn add(&mut self, option: &str, path: &Path) -> Result<String> {
        let kind = fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(kind.is_file(), "{} is not a regular file", path.display());
        let content = files::read("file", path, MAX_BYTES)?;
        let name = format!("{}-{option}", hex::encode(&sha256(&[&content])[..8]));
        if self.files.iter().all(|(known, _)| *known != name) {
            self.files.push((name.clone(), content));
        }
        Ok(name)
    }
}

/// The name to give a file that cannot be read, and what to tell the operator. Its line stays, so
/// that tor misses the file too and takes no default for it.
pub fn missing(option: &str, error: &Error) -> (String, String) {
    (format!("missing-{option}"), format!("{error:#}; tor runs without it"))
}
