//! Which role a torrc amounts to.

use tunic_torrc::{Entry, Role, is_on};

/// A torrc that mixes roles gets the first of these, and the judge then names the lines that do
/// not fit.
const MARKS: [(&str, Role); 4] = [
    ("AuthoritativeDirectory", Role::Authority),
    ("BridgeRelay", Role::Bridge),
    ("ORPort", Role::Relay),
    ("HiddenServiceDir", Role::Onion),
];

/// The role that `torrc` describes.
pub fn infer(torrc: &[Entry]) -> Role {
    let marked = MARKS.into_iter().find(|(option, _)| {
        let lines = torrc.iter().filter(|entry| entry.is(option));
        is_on(option, lines.map(|entry| (entry.command, entry.given())))
    });
    marked.map_or(Role::Client, |(_, role)| role)
}
