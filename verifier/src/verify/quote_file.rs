//! The forms in which people have a quote.

use std::path::Path;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tunic_attest::Evidence;
use tunic_common::text;

use crate::tls::Certificate;

/// What a file for `--quote` holds.
pub(super) enum QuoteFile {
    Certificate(Certificate),
    Quote(Vec<u8>),
}

impl QuoteFile {
    /// Reads an RA-TLS certificate, or a quote or Open Enclave report: raw, in hex or in base64.
    pub(super) fn read(path: &Path) -> Result<Self> {
        let file = text::read("quote", path, Certificate::MAX_FILE_LEN)?;
        if let Ok(certificate) = Certificate::from_file(&file) {
            return Ok(Self::Certificate(certificate));
        }
        let bytes = decode(&file).unwrap_or(file);
        let quote = in_open_enclave_report(&bytes).unwrap_or(&bytes);
        // The second byte of every quote, of whatever version, is 0.
        ensure!(
            quote.get(1).is_none_or(|&byte| byte == 0) && quote.len() <= Evidence::MAX_LEN,
            "{} holds no quote; give one raw, in hex or in base64 with nothing around it, or an \
             RA-TLS certificate",
            path.display()
        );
        Ok(Self::Quote(quote.into()))
    }
}

fn decode(file: &[u8]) -> Option<Vec<u8>> {
    let text: String = str::from_utf8(file).ok()?.split_whitespace().collect();
    hex::decode(text.trim_start_matches("0x")).ok().or_else(|| STANDARD.decode(&text).ok())
}

/// The header has version 1, type 2 for a remote report, and the length, all little-endian.
fn in_open_enclave_report(report: &[u8]) -> Option<&[u8]> {
    let (len, quote) = report.strip_prefix(&[1, 0, 0, 0, 2, 0, 0, 0])?.split_first_chunk()?;
    quote.get(..u64::from_le_bytes(*len).try_into().ok()?)
}
