//! The files in which Intel's quote provider library keeps what a PCCS has answered.
//!
//! Each starts with a version (2 bytes), a kind (4) and the time at which the library deletes it
//! (8), all little-endian. The response's headers and body follow, each after its length (4).

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use crate::status::host::{contents, open_regular};

/// In aesmd's home.
pub const CACHE: &str = "/var/opt/aesmd/.dcap-qcnl";

pub struct Certificate {
    pub pem: Vec<u8>,
    pub fetched: SystemTime,
    pub expires: u64,
}

/// The PCK certificate that was fetched last. There is one for each CPUSVN that the host has had.
pub fn newest() -> Option<Certificate> {
    let files = fs::read_dir(CACHE).ok()?.flatten();
    files.filter_map(|file| read(&file.path())).max_by_key(|it| it.fetched)
}

fn read(path: &Path) -> Option<Certificate> {
    let file = open_regular(path)?;
    let fetched = file.metadata().ok()?.modified().ok()?;
    let bytes = contents(Some(file));
    let (expires, rest) = bytes.get(6..)?.split_first_chunk()?;
    let (headers_len, rest) = rest.split_first_chunk()?;
    let body = rest.get(u32::from_le_bytes(*headers_len) as usize..)?.get(4..)?;
    let certificate =
        Certificate { pem: body.into(), fetched, expires: u64::from_le_bytes(*expires) };
    body.starts_with(b"-----BEGIN CERTIFICATE").then_some(certificate)
}
