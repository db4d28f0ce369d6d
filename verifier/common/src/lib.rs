//! What every command shares: exit statuses, reports and careful file handling.

pub mod files;
pub mod secret;
pub mod text;

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use serde::Serialize;

/// How a command that ran to its end came out. One that could not check returns an error instead,
/// which is exit status 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Exit status 0.
    Fine,
    /// Checked and refused: exit status 1.
    Refused,
}

impl Outcome {
    /// `Fine` if `ok`, else `Refused`.
    pub fn of(ok: bool) -> Self {
        if ok { Self::Fine } else { Self::Refused }
    }
}

/// Prints a report on standard output, as JSON or for people.
pub fn print_report(report: &(impl Serialize + Display), json: bool) -> Result<()> {
    let text = if json { serde_json::to_string_pretty(report)? } else { report.to_string() };
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        // `tunic … | head` is no failure of ours.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// As `eprintln!`, which panics if nobody reads the log or its disk is full. This loses the line.
#[macro_export]
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stderr(), $($argument)*).ok();
    }};
}

/// The host's clock, in seconds since 1970.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs())
}
