//! An authority's bandwidth file, which tor reads again for each vote.
//!
//! So its copy must follow the original. A comment in the staged torrc says where that is, and
//! comes into force, or is refused, with the rest.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{self, Path, PathBuf};

use tunic_torrc::quote;

use super::flatten::Torrc;
use super::inputs::{self, Inputs};

const OPTION: &str = "V3BandwidthsFile";
/// The path follows in hex, as it may hold any byte.
const COMMENT: &str = "# V3BandwidthsFile is a copy of ";

/// The line to stage with `torrc`, or nothing if that names no bandwidth file.
pub(super) fn comment(torrc: &Torrc) -> io::Result<String> {
    let last = torrc.entries.iter().rfind(|entry| entry.is(OPTION));
    let Some(given) = last.map(|entry| entry.given()).filter(|given| !given.is_empty()) else {
        return Ok(String::new());
    };
    let original = path::absolute(torrc.resolve(given))?;
    Ok(format!("{COMMENT}{}\n", hex::encode(original.as_os_str().as_bytes())))
}

/// Where the bandwidth file of a `staged` torrc comes from.
pub fn original(staged: &str) -> Option<PathBuf> {
    let encoded = staged.lines().find_map(|line| line.strip_prefix(COMMENT))?;
    Some(OsString::from_vec(hex::decode(encoded).ok()?).into())
}

/// A staged torrc with a new copy of its bandwidth file.
pub struct Renewed {
    /// The torrc.
    pub torrc: String,
    /// The copy's name and content, unless the original cannot be read.
    pub file: Option<(String, Vec<u8>)>,
    /// Why it cannot.
    pub notice: Option<String>,
}

/// Copies `original` again, and changes nothing else in `staged`.
pub fn renew(staged: &str, original: &Path) -> Renewed {
    let mut inputs = Inputs::default();
    let (name, notice) = match inputs.add(OPTION, original) {
        Ok(name) => (name, None),
        Err(error) => {
            let (name, reason) = inputs::missing(OPTION, &error);
            (name, Some(reason))
        }
    };
    let renew = |line: &str| match line.split_once(' ') {
        Some((OPTION, _)) => format!("{OPTION} {}\n", quote(&name)),
        _ => format!("{line}\n"),
    };
    Renewed { torrc: staged.lines().map(renew).collect(), file: inputs.files.pop(), notice }
}
