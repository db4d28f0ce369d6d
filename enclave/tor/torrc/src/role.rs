//! The options that make a role.

use crate::value::words;
use crate::{Command, Role};

/// The options that `role` needs on, each with a value to suggest.
pub(crate) fn needs(role: Role) -> &'static [(&'static str, &'static str)] {
    match role {
        Role::Relay => &[("ORPort", "9001")],
        Role::Bridge => &[("ORPort", "9001"), ("BridgeRelay", "1")],
        Role::Authority => &[
            ("ORPort", "9001"),
            ("DirPort", "9030"),
            ("AuthoritativeDirectory", "1"),
            ("V3AuthoritativeDirectory", "1"),
        ],
        Role::Onion => &[("HiddenServiceDir", "NAME")],
        Role::Client | Role::Web | Role::Tls => &[],
    }
}

/// Whether the `lines` of an option that makes a role leave it on. As in tor, a switch goes by its
/// last line, and a list by all since a `/`.
pub fn is_on<'a>(option: &str, lines: impl Iterator<Item = (Command, &'a str)>) -> bool {
    lines.fold(false, |on, (command, value)| match option {
        _ if command == Command::Clear => false,
        "HiddenServiceDir" => on || !value.is_empty(),
        "ORPort" | "DirPort" => on || words(value).next().is_some_and(|port| port.parse() != Ok(0)),
        _ => value == "1",
    })
}
