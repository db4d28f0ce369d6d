//! Decides what a line of tor's log may show the host.
//!
//! A line keeps its arguments only if its format is audited. Any other shows its format alone,
//! which is in the public source, and at most once in ten minutes, so that a peer cannot use the
//! log to mark a moment or count events for the host.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

use tunic_node::Severity;

use crate::ffi::{Text, lock};
use crate::{linked, node};

const AUDITED: &str = include_str!("audited-log-formats.txt");
const REPEAT_INTERVAL: u64 = 10 * 60;

/// When each format was last shown. tor has a few thousand.
static SHOWN: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

#[derive(Debug, PartialEq, Eq)]
enum Treatment {
    Pass,
    ShowFormat,
    Drop,
}

fn treat(shown: &mut BTreeMap<String, u64>, severity: c_int, format: &str, now: u64) -> Treatment {
    if severity > Severity::Notice as c_int {
        return Treatment::Drop;
    }
    if AUDITED.lines().any(|line| line == format) {
        return Treatment::Pass;
    }
    if shown.get(format).is_some_and(|&at| now.abs_diff(at) < REPEAT_INTERVAL) {
        return Treatment::Drop;
    }
    shown.insert(format.into(), now);
    if format.contains('%') { Treatment::ShowFormat } else { Treatment::Pass }
}

/// Returns true if tor must not log a message with this format. For any thread.
#[unsafe(no_mangle)]
extern "C" fn tunic_log_withhold(severity: c_int, format: Text) -> bool {
    let format = format.get().unwrap_or_default();
    let treatment = treat(&mut lock(&SHOWN), severity, &format, node::now());
    if treatment == Treatment::ShowFormat {
        linked::log(severity, &format!("(arguments withheld) {format}"));
    }
    treatment != Treatment::Pass
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_audited_formats_keep_their_arguments() {
        let shown = &mut BTreeMap::new();
        assert_eq!(treat(shown, 5, "Opening %s on %s", 0), Treatment::Pass);
        assert_eq!(treat(shown, 5, "Opening %s on %s", 0), Treatment::Pass);
        assert_eq!(treat(shown, 4, "%s", 0), Treatment::ShowFormat);
        assert_eq!(treat(shown, 6, "Opening %s on %s", 0), Treatment::Drop);
    }

    #[test]
    fn other_lines_cannot_count_events() {
        let shown = &mut BTreeMap::new();
        assert_eq!(treat(shown, 4, "A cell on circuit %u.", 0), Treatment::ShowFormat);
        assert_eq!(treat(shown, 4, "A cell on circuit %u.", 599), Treatment::Drop);
        assert_eq!(treat(shown, 4, "A cell on circuit %u.", 600), Treatment::ShowFormat);
    }
}
