//! Tells a full disk. Inside an enclave, one looks like a lack of permission or a damaged file.

use anyhow::{Error, anyhow};

use super::folder::Folder;

/// A disk with less counts as full: a write that has failed gives back what it took.
const LEAST_FREE_BYTES: u64 = 1 << 20;
const LEAST_FREE_INODES: u64 = 16;

impl Folder {
    pub fn is_disk_full(&self) -> bool {
        rustix::fs::statvfs(self.path("")).is_ok_and(|disk| {
            let lacks_inodes = disk.f_files > 0 && disk.f_favail < LEAST_FREE_INODES;
            lacks_inodes || disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_FREE_BYTES
        })
    }

    /// Names a full disk as the cause of `error`, which then is no refusal and may pass.
    pub fn blame_disk(&self, error: Error) -> Error {
        if !self.is_disk_full() {
            return error;
        }
        let folder = self.path("");
        anyhow!("the disk that holds {} is full; free some space ({error:#})", folder.display())
    }
}
