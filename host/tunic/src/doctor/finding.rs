//! What one check found.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    /// It may work, but we could not make sure.
    Warning,
    Failed,
    /// Another check has the cause.
    Skipped,
}

impl State {
    pub fn label(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warn",
            Self::Failed => "FAIL",
            Self::Skipped => "skip",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub state: State,
    pub detail: String,
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(detail: impl Display) -> Self {
        Self { state: State::Ok, detail: detail.to_string(), fix: None }
    }

    pub fn skipped(reason: impl Display) -> Self {
        Self { state: State::Skipped, ..Self::ok(reason) }
    }

    pub fn failed(detail: impl Display, fix: impl Display) -> Self {
        Self { state: State::Failed, detail: detail.to_string(), fix: Some(fix.to_string()) }
    }

    pub fn warning(detail: impl Display, fix: impl Display) -> Self {
        Self { state: State::Warning, ..Self::failed(detail, fix) }
    }
}
