//! Text for logs, reports and PEM-style objects.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, SecondsFormat};

/// At most `limit` characters of printable ASCII, so that a stranger's text can neither forge a
/// log line nor drive a terminal.
pub fn printable(text: &str, limit: usize) -> String {
    let harmless = |c: char| if c == ' ' || c.is_ascii_graphic() { c } else { '?' };
    let mut clean: String = text.chars().take(limit).map(harmless).collect();
    if text.chars().nth(limit).is_some() {
        clean.replace_range(limit.saturating_sub(3).., &"..."[..limit.min(3)]);
    }
    clean
}

/// A time as `2025-06-19T10:01:18Z`, or as the bare number if no calendar reaches it.
pub fn utc(time: u64) -> String {
    let date = i64::try_from(time).ok().and_then(|time| DateTime::from_timestamp(time, 0));
    date.map_or_else(|| time.to_string(), |date| date.to_rfc3339_opts(SecondsFormat::Secs, true))
}

/// Reads an RFC 3339 time.
pub fn parse_utc(text: &str) -> Option<u64> {
    DateTime::parse_from_rfc3339(text).ok()?.timestamp().try_into().ok()
}

/// Base64 in 64 columns between BEGIN and END lines.
pub fn armor(label: &str, bytes: &[u8]) -> String {
    let lines: String = bytes.chunks(48).map(|chunk| STANDARD.encode(chunk) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
