//! From a file as an editor saved it to the bytes that tor expects.

use anyhow::{Context, Result, ensure};

/// Drops a byte order mark, converts UTF-16 that has one, and ends every line with LF alone, which
/// is the only ending that tor continues after a backslash.
///
/// Other bytes stay: Latin-1 in a comment does no harm, and in a value it is refused by line.
pub fn normalise(bytes: &[u8]) -> Result<Vec<u8>> {
    let bytes = match bytes {
        [0xef, 0xbb, 0xbf, rest @ ..] => rest.to_vec(),
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => bytes.to_vec(),
    };
    // tor would stop reading there, and miss the rest without a word.
    ensure!(!bytes.contains(&0), "it holds NUL bytes; if it is text, save it as UTF-8");
    let ending = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
    let mut text = Vec::with_capacity(bytes.len() + 1);
    for line in bytes.split_inclusive(|&byte| byte == ending) {
        let length = line.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |at| at + 1);
        text.extend(&line[..length]);
        text.push(b'\n');
    }
    Ok(text)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Vec<u8>> {
    let units: Vec<_> = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
    let text = String::from_utf16(&units).ok().filter(|_| bytes.len().is_multiple_of(2));
    Ok(text.context("it is damaged UTF-16; save it as UTF-8")?.into_bytes())
}
