//! Makes tor's metrics too coarse to show a single circuit.
//!
//! Values are rounded down, and the host gets one snapshot a minute. The host owns the clock, so
//! the rounding is the defence that holds; a metric that is not listed here gets it too.

use std::ffi::c_char;
use std::sync::Mutex;

use crate::clock;
use crate::ffi::{self, Text, lock};

const SNAPSHOT_LIFETIME: u64 = 60;
const COUNT_STEP: i64 = 16;
const BYTE_STEP: i64 = 1 << 20;

/// What the directory, or a wiretap, shows exactly.
const EXACT: [&str; 4] = [
    "tor_relay_flag",
    "tor_relay_signing_cert_expiry_timestamp",
    "tor_relay_load_socket_total",
    "tunic_links_total",
];

/// Averages and timings, which a single circuit can move by any amount.
const WITHHELD: [&str; 3] =
    ["tor_relay_congestion_control", "tor_hs_intro_circ_build_time", "tor_hs_rend_circ_build_time"];

static SNAPSHOT: Mutex<Option<(u64, String)>> = Mutex::new(None);

/// One line of Prometheus text as the host may see it, if at all.
fn coarsen(line: &str) -> Option<String> {
    let comment = line.strip_prefix("# HELP ").or(line.strip_prefix("# TYPE "));
    let name = comment.unwrap_or(line).split(['{', ' ']).next()?;
    if WITHHELD.iter().any(|withheld| name.starts_with(withheld)) {
        return None;
    }
    if comment.is_some() || EXACT.contains(&name) {
        return Some(format!("{line}\n"));
    }
    let (series, value) = line.rsplit_once(' ')?;
    let step = if name.contains("bytes") { BYTE_STEP } else { COUNT_STEP };
    Some(format!("{series} {}\n", value.parse::<i64>().ok()? / step * step))
}

/// What the host may see of the metrics `exact`.
#[unsafe(no_mangle)]
extern "C" fn tunic_metrics_coarse(exact: Text, now: u64) -> *mut c_char {
    let mut snapshot = lock(&SNAPSHOT);
    snapshot.take_if(|(taken_at, _)| now.abs_diff(*taken_at) >= SNAPSHOT_LIFETIME);
    let take = || (now, exact.get().unwrap_or_default().lines().filter_map(coarsen).collect());
    ffi::give(Some(snapshot.get_or_insert_with(take).1.clone() + &clock::metrics()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_rounded_unless_listed() {
        for (exact, coarse) in [
            (
                r#"tor_relay_circuits_total{state="opened"} 31"#,
                r#"tor_relay_circuits_total{state="opened"} 16"#,
            ),
            ("tor_relay_traffic_bytes 2097151", "tor_relay_traffic_bytes 1048576"),
            ("tor_some_later_metric 15", "tor_some_later_metric 0"),
            (r#"tor_relay_flag{type="Fast"} 1"#, r#"tor_relay_flag{type="Fast"} 1"#),
        ] {
            assert_eq!(coarsen(exact), Some(format!("{coarse}\n")));
        }
    }

    #[test]
    fn timings_and_what_cannot_be_rounded_are_withheld() {
        assert_eq!(coarsen("tor_hs_rend_circ_build_time_sum 1234"), None);
        assert_eq!(coarsen("# TYPE tor_hs_rend_circ_build_time histogram"), None);
        assert_eq!(coarsen("tor_some_later_metric 0.25"), None);
    }
}
