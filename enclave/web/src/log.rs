//! The log, which the host reads.
//!
//! lighttpd's messages quote URLs, headers and client addresses. Once it serves, no text of theirs
//! comes out: only the place in lighttpd's source, with words of ours.

use std::collections::BTreeMap;
use std::io::{self, Write};

use tunic_attest::text::utc;
use tunic_node::Severity;

/// Seconds between two reports from one place, as any client can cause most of them.
const INTERVAL: u64 = 60;

/// How some of lighttpd's messages start, and what we say for each.
const KNOWN: [(&str, Severity, &str); 8] = [
    ("[note] graceful shutdown started", Severity::Notice, "Draining"),
    ("server stopped", Severity::Notice, "Stopped"),
    ("SSL:", Severity::Notice, "A client's TLS has failed"),
    ("establishing connection failed", Severity::Warn, "Cannot connect to the back end"),
    ("all handlers for", Severity::Warn, "The back end is down"),
    ("gw-server re-enabled", Severity::Notice, "Trying the back end again"),
    ("[note] sockets disabled", Severity::Warn, "Too many connections, so new ones wait"),
    ("[note] sockets enabled again", Severity::Notice, "Taking new connections again"),
];

/// A line of the log.
pub fn line(severity: Severity, message: &str, now: u64) -> String {
    let severity = match severity {
        Severity::Error => "err",
        Severity::Warn => "warn",
        Severity::Notice => "notice",
    };
    format!("{} [{severity}] Tunic: {message}\n", utc(now))
}

/// Logs a message that the host may read whole. lighttpd closes standard output.
pub fn write(severity: Severity, message: &str) {
    io::stderr().write_all(line(severity, message, crate::now()).as_bytes()).ok();
}

/// Stands between lighttpd and the log.
#[derive(Default)]
pub struct Filter {
    reported_at: BTreeMap<String, u64>,
}

impl Filter {
    /// One that has reported nothing yet.
    pub const fn new() -> Self {
        Self { reported_at: BTreeMap::new() }
    }

    /// The line to log in place of lighttpd's `message`, if any.
    pub fn pass(&mut self, message: &[u8], now: u64) -> Option<String> {
        let message = String::from_utf8_lossy(message);
        let (place, text) = split(&message).unwrap_or(("lighttpd", ""));
        let known = KNOWN.into_iter().find(|(start, ..)| text.starts_with(start));
        let (_, severity, words) = known.unwrap_or(("", Severity::Warn, "A message is withheld"));
        self.is_due(place, now).then(|| line(severity, &format!("{words} ({place})."), now))
    }

    /// The line to log for a warning of our own, if any.
    pub fn report(&mut self, words: &str, now: u64) -> Option<String> {
        self.is_due(words, now).then(|| line(Severity::Warn, &format!("{words}."), now))
    }

    fn is_due(&mut self, place: &str, now: u64) -> bool {
        let is_due = self.reported_at.get(place).is_none_or(|at| now.abs_diff(*at) >= INTERVAL);
        if is_due {
            self.reported_at.insert(place.into(), now);
        }
        is_due
    }
}

/// Takes `2026-01-01 00:00:00: (server.c.1704) text` apart. All before the text is lighttpd's own.
fn split(message: &str) -> Option<(&str, &str)> {
    let (time, rest) = message.split_once(": (")?;
    let (place, text) = rest.split_once(") ")?;
    let (file, number) = place.split_once(".c.")?;
    let only = |text: &str, allowed: fn(&u8) -> bool| text.as_bytes().iter().all(allowed);
    let is_sound = only(time, |byte| byte.is_ascii_digit() || b"-: ".contains(byte))
        && only(file, |byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte))
        && number.parse::<u16>().is_ok();
    is_sound.then_some((place, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: &str = "2026-01-01 00:00:00";

    #[test]
    fn only_the_place_comes_out() {
        for (message, logged) in [
            (format!("{AT}: (h2.c.12) GET /secret"), "A message is withheld (h2.c.12)."),
            (format!("{AT}: (gw.c.3) all handlers for /secret"), "The back end is down (gw.c.3)."),
            (format!("{AT}: (a.c.1) {AT}: (secret.c.2) x"), "A message is withheld (a.c.1)."),
            ("GET /?: (secret.c.2) x".into(), "A message is withheld (lighttpd)."),
            (format!("{AT}: (/secret.c.2) x"), "A message is withheld (lighttpd)."),
        ] {
            let line = Filter::new().pass(message.as_bytes(), 0).unwrap();
            assert_eq!(line, format!("1970-01-01T00:00:00Z [warn] Tunic: {logged}\n"));
        }
    }

    #[test]
    fn a_place_reports_once_a_minute() {
        let mut filter = Filter::new();
        let mut passes = |number, now| {
            filter.pass(format!("{AT}: (a.c.{number}) text").as_bytes(), now).is_some()
        };
        let passed = [passes(1, 100), passes(1, 159), passes(2, 159), passes(1, 160)];
        assert_eq!(passed, [true, false, true, true]);
    }
}
