//! Finds all of a torrc's faults, although tor stops at its first objection and sees no text that
//! the table refuses. Each faulty line is left out in turn, and the rest is judged again.

use std::path::Path;

use anyhow::Result;
use tunic_torrc::{Command, Entry, Finding, Placement, Source};

use super::check::paths_in;
use super::verify;

/// Each of tor's objections takes a bisection.
const MAX_ROUNDS: usize = 20;

/// Every refusal if there is any, or else every notice.
pub fn all(
    tor: &Path,
    entries: &[Entry],
    policy: &[Entry],
    place: Placement,
    scratch: &Path,
) -> Result<Vec<Finding>> {
    let paths = paths_in(&scratch.to_string_lossy());
    let mut rest =
        Rest { entries: entries.into(), origins: (0..entries.len()).map(Some).collect() };
    let mut faults: Vec<Finding> = Vec::new();
    for round in 0..MAX_ROUNDS {
        let found = match place.judge(&rest.entries, policy, &paths) {
            Err(refusals) => refusals,
            Ok(effective) => match verify::objection(tor, &rest.entries, &effective, scratch)? {
                Some(refusal) => vec![refusal],
                None if round == 0 => return Ok(effective.notices),
                None => break,
            },
        };
        for finding in &found {
            let index = finding.index.filter(|_| finding.source == Source::Torrc);
            match index.map(|index| rest.origins[index]) {
                Some(index @ Some(_)) if round == 0 || !follows_from(finding, &faults) => {
                    faults.push(Finding { index, ..finding.clone() });
                }
                None if round == 0 => faults.push(finding.clone()),
                _ => {}
            }
        }
        // Nothing in the torrc mends a fault of the policy's, or of the whole.
        if found.iter().any(|it| it.source == Source::Policy || it.option.is_empty()) {
            break;
        }
        rest = rest.without(&found);
    }
    Ok(faults)
}

/// Whether tor may only be missing a line that was left out, as `UseBridges` misses a `Bridge`.
fn follows_from(finding: &Finding, earlier: &[Finding]) -> bool {
    let reason = finding.reason.to_lowercase();
    let words: Vec<_> = reason.split(|c: char| !c.is_alphanumeric()).collect();
    let is_named = |option: &str| words.contains(&&*option.to_lowercase());
    earlier.iter().any(|it| it.option != finding.option && is_named(&it.option))
}

/// What is left to judge.
#[derive(Default)]
struct Rest {
    entries: Vec<Entry>,
    /// Each one's index in the torrc; `None` for a stand-in.
    origins: Vec<Option<usize>>,
}

impl Rest {
    fn without(self, faults: &[Finding]) -> Self {
        let mut is_faulty = vec![false; self.entries.len()];
        faults.iter().filter_map(|it| it.index).for_each(|index| is_faulty[index] = true);
        let mut rest = Self::default();
        // First, as the bisection blames the last of the lines that draw an objection.
        faults.iter().filter(|it| it.index.is_none()).for_each(|it| rest.stand_in(&it.option));
        for ((entry, origin), is_faulty) in
            self.entries.into_iter().zip(self.origins).zip(is_faulty)
        {
            if !is_faulty {
                rest.entries.push(entry);
                rest.origins.push(origin);
            } else if entry.is("HiddenServiceDir") || entry.is("HiddenServicePort") {
                rest.stand_in(entry.option.as_deref().unwrap_or_default());
            }
        }
        rest
    }

    /// Adds a harmless line for an option that the role, or a service's other lines, need.
    fn stand_in(&mut self, option: &str) {
        let value = match option {
            "HiddenServiceDir" => format!("stand-in-{}", self.entries.len()),
            "ORPort" | "DirPort" => "auto".into(),
            _ => "1".into(),
        };
        self.origins.push(None);
        self.entries.push(Entry {
            line: 0,
            last_line: 0,
            key: option.into(),
            option: Some(option.into()),
            command: Command::Set,
            value,
            obsolete: false,
            error: None,
        });
        if option == "HiddenServiceDir" {
            self.stand_in("HiddenServicePort");
        }
    }
}
