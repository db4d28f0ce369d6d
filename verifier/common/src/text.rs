//! Text files as people save them, and errors that quote them without flooding a terminal.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

use crate::files;

/// The most characters of a file that an error quotes.
const EXCERPT_LEN: usize = 120;
/// The most characters of a parser's message, which may quote a value and list what it expected.
const MESSAGE_LEN: usize = 600;

/// As [`files::read`], without the byte order mark that some editors add.
pub fn read(what: &str, path: &Path, limit: usize) -> Result<Vec<u8>> {
    const MARK: &[u8] = "\u{feff}".as_bytes();
    let mut bytes = files::read(what, path, limit)?;
    let is_utf16 = matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    ensure!(!is_utf16, "the {what} {} is in UTF-16; save it as UTF-8", path.display());
    if bytes.starts_with(MARK) {
        bytes.drain(..MARK.len());
    }
    Ok(bytes)
}

/// `text` as an error may quote it: one short line, with control characters escaped.
pub fn excerpt(text: &str) -> String {
    shorten(text, EXCERPT_LEN)
}

/// Parses TOML. An error gives the place, an excerpt of its line, and the cause.
pub fn parse_toml<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let text = str::from_utf8(bytes).context("it is not UTF-8; save it in that encoding")?;
    toml::from_str(text).map_err(|error| {
        let cause = shorten(error.message(), MESSAGE_LEN);
        // A field that is missing at the top has an empty span at the start, and no line to blame.
        let span = error.span().filter(|span| span.end > 0);
        let Some(before) = span.and_then(|span| text.get(..span.start)) else {
            return anyhow!(cause);
        };
        let index = before.matches('\n').count();
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        let line = excerpt(text.lines().nth(index).unwrap_or_default().trim());
        anyhow!("line {}, column {column}, in `{line}`: {cause}", index + 1)
    })
}

/// Parses JSON, with an error of bounded length.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| anyhow!(shorten(&error.to_string(), MESSAGE_LEN)))
}

/// Cuts the middle out, since a message names its subject first and the fix last.
fn shorten(text: &str, limit: usize) -> String {
    let count = text.chars().count();
    let cut = if count > limit { limit / 2..count - limit / 2 } else { 0..0 };
    let mut short = String::new();
    for (index, c) in text.chars().enumerate() {
        match c {
            _ if cut.contains(&index) => short.extend((index == cut.start).then_some('…')),
            _ if c.is_control() => short.extend(c.escape_default()),
            _ => short.push(c),
        }
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Settings {
        port: u16,
    }

    #[test]
    fn an_excerpt_is_one_short_line_with_both_ends() {
        assert_eq!(excerpt("Zoë \"x\"\n\x1b[2J"), "Zoë \"x\"\\n\\u{1b}[2J");
        let short = excerpt(&format!("start{}end", "é".repeat(100_000)));
        assert!(short.starts_with("starté") && short.ends_with("éend") && short.contains('…'));
        assert_eq!(short.chars().count(), EXCERPT_LEN + 1);
    }

    #[test]
    fn a_parsers_error_is_short_and_keeps_the_place_and_the_fix() {
        let toml = |text: &str| parse_toml::<Settings>(text.as_bytes());
        assert_eq!(toml("\u{feff}port = 1\r\n").unwrap().port, 1);
        assert_eq!(toml("# nothing\n").unwrap_err().to_string(), "missing field `port`");

        let long = "x".repeat(100_000);
        let in_toml = toml(&format!("port = 1\n  {long} = 2\n")).unwrap_err().to_string();
        assert!(in_toml.starts_with("line 2, column 3, in `xxx"), "{in_toml}");
        let in_json = parse_json::<Settings>(format!("{{\"{long}\": 2}}").as_bytes());
        for error in [in_toml, in_json.unwrap_err().to_string()] {
            assert!(error.len() < 1000 && error.contains("expected `port`"), "{error}");
        }
    }

    #[test]
    fn a_byte_order_mark_is_dropped_and_utf16_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let saved_as = |bytes: &[u8]| {
            std::fs::write(&file, bytes).unwrap();
            read("offer", file.path(), 100)
        };
        assert_eq!(saved_as(b"\xef\xbb\xbfa").unwrap(), b"a");
        assert!(saved_as(b"\xff\xfea\0").unwrap_err().to_string().contains("UTF-16"));
    }
}
