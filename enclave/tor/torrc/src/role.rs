//! Which role a set of options amounts to.

use crate::text::Line;
use crate::value::words;
use crate::{Command, Entry, Role};

/// The role that a torrc describes. One that mixes roles gets the first of authority, bridge,
/// relay and onion service, and [`judge`](crate::judge()) then names the lines that do not fit.
pub fn infer_role(torrc: &[Entry]) -> Role {
    let is_on = |option: &str| {
        let lines = torrc.iter().filter(|entry| entry.is(option));
        is_on(option, lines.map(|entry| (entry.command, entry.given())))
    };
    if is_on("AuthoritativeDirectory") {
        Role::Authority
    } else if is_on("BridgeRelay") {
        Role::Bridge
    } else if is_on("ORPort") {
        Role::Relay
    } else if is_on("HiddenServiceDir") {
        Role::Onion
    } else {
        Role::Client
    }
}

/// The options that `role` needs and `lines` leave off, each with a value to suggest.
pub(crate) fn lacking(role: Role, lines: &[Line]) -> Vec<(&'static str, &'static str)> {
    let needed: &[_] = match role {
        Role::Relay => &[("ORPort", "9001")],
        Role::Bridge => &[("ORPort", "9001"), ("BridgeRelay", "1")],
        Role::Authority => &[
            ("ORPort", "9001"),
            ("DirPort", "9030"),
            ("AuthoritativeDirectory", "1"),
            ("V3AuthoritativeDirectory", "1"),
        ],
        Role::Onion => &[("HiddenServiceDir", "NAME")],
        Role::Client | Role::Web => &[],
    };
    let is_on = |option: &str| {
        let lines = lines.iter().filter(|line| line.name == option);
        is_on(option, lines.map(|line| (line.command, line.value.as_str())))
    };
    needed.iter().copied().filter(|(option, _)| !is_on(option)).collect()
}

/// Follows tor through one option's lines: a switch goes by its last, a list by all since a `/`.
fn is_on<'a>(option: &str, lines: impl Iterator<Item = (Command, &'a str)>) -> bool {
    lines.fold(false, |on, (command, value)| match option {
        _ if command == Command::Clear => false,
        "HiddenServiceDir" => on || !value.is_empty(),
        "ORPort" | "DirPort" => on || words(value).next().is_some_and(|port| port.parse() != Ok(0)),
        _ => value == "1",
    })
}
