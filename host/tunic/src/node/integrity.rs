//! Finds a file of a node's image that has changed. Gramine would only act as if it were missing.

use std::fs;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use tunic_attest::crypto::sha256;
use tunic_protocol::PlatformKind;

use super::folder::Folder;
use crate::image::IN_NODE;

#[derive(Deserialize)]
struct Manifest {
    sgx: Sgx,
}

#[derive(Deserialize)]
struct Sgx {
    trusted_files: Vec<TrustedFile>,
}

#[derive(Deserialize)]
struct TrustedFile {
    uri: String,
    sha256: String,
}

impl Folder {
    /// Fails, and names the file, unless the image is as its manifests list it.
    pub(super) fn require_intact_image(&self) -> Result<()> {
        match self.settings.platform {
            PlatformKind::Native => Ok(()),
            platform => self
                .image()?
                .manifests(platform)
                .try_for_each(|it| self.require_listed(&it.to_string_lossy())),
        }
    }

    fn require_listed(&self, manifest: &str) -> Result<()> {
        let fault = |file: &str, what: &str| {
            format!(
                "{} {what}; put {IN_NODE}/ back from a backup or from this node's release, as its \
                 state opens for no other build",
                self.path(file).display()
            )
        };
        let text = fs::read_to_string(self.path(manifest)).unwrap_or_default();
        let Ok(Manifest { sgx }) = toml::from_str(&text) else {
            bail!(fault(manifest, "is missing or damaged"));
        };
        for TrustedFile { uri, sha256: listed } in &sgx.trusted_files {
            let file = uri.trim_start_matches("file:");
            let found = fs::read(self.path(file)).map(|bytes| hex::encode(sha256(&[&bytes])));
            ensure!(found.is_ok(), fault(file, "is missing or unreadable"));
            ensure!(found? == *listed, fault(file, "differs from the manifest"));
        }
        Ok(())
    }
}
