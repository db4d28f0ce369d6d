//! Answers some of an enclave's system calls in the kernel's place.
//!
//! Gramine's loader makes its calls itself, so no preloaded library sees them. seccomp's user
//! notification does. A process can have only one listener, so the clock and the site share it.

mod listener;

use std::process::Command;

use anyhow::{Context, Result};

pub use listener::{Answer, Call, Pattern};

use super::clock::{self, Clock};
use super::site::{self, Site};

/// Serves the process that `command` starts and its descendants, for as long as they live. On a
/// host that does not allow that, they read the kernel's clock, but serve no files.
pub fn serve(command: &mut Command, clock: Option<Clock>, mut site: Option<Site>) -> Result<()> {
    let (mut clock, has_site) = (clock.map(clock::Calls::new), site.is_some());
    let mut patterns = Vec::new();
    patterns.extend(clock.iter().flat_map(|_| clock::Calls::PATTERNS));
    patterns.extend(site.iter().flat_map(|_| site::PATTERNS));
    if patterns.is_empty() {
        return Ok(());
    }
    let answer = move |call: &Call| {
        let answer = clock.as_mut().and_then(|clock| clock.answer(call));
        answer.or_else(|| site.as_mut()?.answer(call)).unwrap_or(Answer::Continue)
    };
    match listener::arrange(command, &patterns, answer) {
        Err(cause) if !has_site => {
            clock::warn(cause);
            Ok(())
        }
        result => result.context(
            "this host cannot keep links from leading out of the site; give it what docs/tls.md \
             lists for `files`, or put a server behind `http`",
        ),
    }
}
