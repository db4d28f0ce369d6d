//! What the operator is told about a line.

use std::fmt;

use serde::Serialize;
use tunic_text::printable;

use crate::Entry;

/// The most findings that are worth showing. A file with more is no torrc.
pub const MAX_SHOWN: usize = 250;

/// Which of the two texts a finding is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The operator's.
    Torrc,
    /// The signed policy's tor options.
    Policy,
}

/// Whether the node starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// It does not.
    Refused,
    /// It does, without the line as written.
    SetAside,
}

/// One line that is refused or set aside, or one that is missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The text that holds the line.
    pub source: Source,
    /// The position among that text's entries; `None` for a missing line.
    pub index: Option<usize>,
    /// The line number; `None` for a missing line.
    pub line: Option<u32>,
    /// tor's name for the option, or else the name as written, made safe to print. Empty
    /// if the finding is about the whole text.
    pub option: String,
    /// Whether the node starts.
    pub kind: Kind,
    /// The cause and the fix.
    pub reason: String,
}

impl Finding {
    /// A finding about `entry`, which is at `index` in its text. Findings reach logs, so the
    /// operator's text must not be able to forge a line there.
    pub fn about(source: Source, index: usize, entry: &Entry, kind: Kind, reason: &str) -> Self {
        Self {
            source,
            index: Some(index),
            line: Some(entry.line),
            option: printable(entry.option.as_deref().unwrap_or(&entry.key), 80),
            kind,
            reason: printable(reason, 1000),
        }
    }

    /// A finding about a line that the torrc lacks.
    pub(crate) fn missing(option: &str, kind: Kind, reason: String) -> Self {
        Self { source: Source::Torrc, index: None, line: None, option: option.into(), kind, reason }
    }

    /// The finding without its place, for a caller that knows the file.
    pub fn message(&self) -> String {
        let verdict = match (self.index, self.kind) {
            _ if self.option.is_empty() => return self.reason.clone(),
            (None, _) => "is missing",
            (_, Kind::Refused) => "is refused",
            (_, Kind::SetAside) => "is set aside",
        };
        format!("{} {verdict}: {}", self.option, self.reason)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.source == Source::Policy { "policy" } else { "torrc" })?;
        if let Some(line) = self.line {
            write!(f, " line {line}")?;
        }
        write!(f, ": {}", self.message())
    }
}
