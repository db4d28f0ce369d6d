//! Collects the entries that tor's lexer finds in a torrc.

use std::ffi::c_char;

use tunic_torrc::{Command, Entry};

use crate::ffi::{self, Text};
use crate::linked;

/// The entries so far.
pub struct Entries(Vec<Entry>);

/// One entry of a torrc, as tor's lexer and option manager read it.
#[repr(C)]
pub struct RawEntry {
    line: u32,
    last_line: u32,
    key: Text,
    /// tor's full name for `key`, or null if it has none.
    option: Text,
    /// '+', '/' or 0.
    prefix: u8,
    value: Text,
    obsolete: bool,
    /// tor's complaint, or null.
    error: Text,
}

pub fn lex(text: &[u8]) -> Vec<Entry> {
    let mut entries = Entries(Vec::new());
    // SAFETY: the text is terminated, and C keeps neither pointer.
    unsafe { linked::tunic_torrc_lex(ffi::c_string(text).as_ptr(), &mut entries) };
    entries.0
}

/// Copies `entry` to the end of `entries`.
#[unsafe(no_mangle)]
extern "C" fn tunic_entries_add(entries: &mut Entries, entry: &RawEntry) {
    entries.0.push(Entry {
        line: entry.line,
        last_line: entry.last_line,
        key: entry.key.get().unwrap_or_default().into(),
        option: entry.option.get().map(Into::into),
        command: match entry.prefix {
            b'+' => Command::Append,
            b'/' => Command::Clear,
            _ => Command::Set,
        },
        value: entry.value.get().unwrap_or_default().into(),
        obsolete: entry.obsolete,
        error: entry.error.get().map(Into::into),
    });
}

/// The entries of `text`, as a JSON array.
#[unsafe(no_mangle)]
extern "C" fn tunic_entries_as_json(text: Text) -> *mut c_char {
    ffi::give(serde_json::to_string(&lex(text.bytes().unwrap_or_default())).ok())
}
