//! One line of a torrc, as tor's own lexer and option manager read it.

use serde::{Deserialize, Serialize};

/// The prefix of an option's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    /// No prefix.
    Set,
    /// `+`. Within one text, and an enclave has only one, it means the same as no prefix.
    Append,
    /// `/`: forgets the earlier lines, and leaves zero or nothing, not tor's default.
    Clear,
}

/// One option with its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The line on which it starts, from 1.
    pub line: u32,
    /// The line on which it ends, after any continuations.
    pub last_line: u32,
    /// The name as written, without `+` or `/`.
    pub key: String,
    /// tor's full name for it. `None` if tor knows none, and for `%include`.
    pub option: Option<String>,
    /// The prefix.
    pub command: Command,
    /// The value, unescaped. Bytes that are not UTF-8 are U+FFFD.
    pub value: String,
    /// Whether tor knows the name only to ignore it.
    pub obsolete: bool,
    /// tor's complaint about the syntax or the value.
    pub error: Option<String>,
}

impl Entry {
    /// Whether tor resolves the name to `option`.
    pub fn is(&self, option: &str) -> bool {
        self.option.as_deref() == Some(option)
    }

    /// Whether this is an `%include` line.
    pub fn is_include(&self) -> bool {
        self.option.is_none() && self.key == "%include"
    }

    /// The value that tor goes by: `/` discards whatever follows the name.
    pub fn given(&self) -> &str {
        if self.command == Command::Clear { "" } else { &self.value }
    }
}
