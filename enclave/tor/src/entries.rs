//! Collects the entries that tor's lexer finds in a torrc.

use std::ffi::c_char;

use tunic_torrc::{Command, Entry};

use crate::ffi::{self, Text};

/// `tunic_lex_fn`.
pub type Lex = extern "C" fn(*const c_char, &mut Vec<Entry>);

/// `tunic_entry_t`.
#[repr(C)]
pub struct RawEntry {
    line: u32,
    last_line: u32,
    key: Text,
    option: Text,
    prefix: u8,
    value: Text,
    obsolete: bool,
    error: Text,
}

pub fn lex(lex: Lex, text: &[u8]) -> Vec<Entry> {
    let mut entries = Vec::new();
    lex(ffi::c_string(text).as_ptr(), &mut entries);
    entries
}

/// Copies `entry` to the end of `entries`.
#[unsafe(no_mangle)]
extern "C" fn tunic_entries_add(entries: &mut Vec<Entry>, entry: &RawEntry) {
    entries.push(Entry {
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
extern "C" fn tunic_entries_as_json(lexer: Lex, text: Text) -> *mut c_char {
    ffi::give(serde_json::to_string(&lex(lexer, text.bytes().unwrap_or_default())).ok())
}
