//! Decides what a line of tor's log may show the host.
//!
//! `log-audit.txt` has a verdict on each line and each of its arguments, and explains the terms. A
//! line without one shows no argument, and comes at most once in ten minutes, so that a peer cannot
//! use the log to count events for the host, or to mark moments at will. A host that owns the clock
//! can shorten that wait, so a line that keeps coming is then as coarse as a count in the metrics.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::sync::Mutex;

use tunic_node::Severity;

use crate::ffi::{self, Text, lock};
use crate::metrics::{BYTE_STEP, COUNT_STEP};
use crate::{linked, node};

/// Lines of "KEY WHEN LETTERS", from `build.rs`.
const VERDICTS: &str = include_str!(concat!(env!("OUT_DIR"), "/log-verdicts"));
const REPEAT_INTERVAL: u64 = 10 * 60;
/// After so many showings, a line must have come `COUNT_STEP` times since the last, or wait longer.
const EARLY_SHOWINGS: i64 = 4;
/// The heartbeat is slower. A clock that jumps so far for each event soon costs the consensus.
const LONG_INTERVAL: u64 = 5 * 60 * 60;
const MAX_STRANGERS_TEXT: usize = 300;
const WITHHELD: &str = "[withheld]";

/// For each line, of tor's few thousand: when it was last shown, how often in all, and how often
/// it has come since.
type Shown = BTreeMap<u32, (u64, i64, i64)>;

static SHOWN: Mutex<Shown> = Mutex::new(BTreeMap::new());

/// FNV-1a. It only has to tell tor's own lines apart, and `log_audit.py` checks that it does.
fn key(function: &str, format: &str) -> u32 {
    let bytes = [function, ":", format].into_iter().flat_map(str::bytes);
    bytes.fold(0x811c_9dc5, |digest, byte| (digest ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// The letters for a line's arguments, if it may be shown now.
fn admit(shown: &mut Shown, key: u32, now: u64) -> Option<&'static str> {
    let (at, showings, since) = shown.entry(key).or_default();
    *since += 1;
    let is_too_soon = *showings > 0 && now.abs_diff(*at) < REPEAT_INTERVAL;
    if is_too_soon
        || (*showings >= EARLY_SHOWINGS && *since < COUNT_STEP && now < *at + LONG_INTERVAL)
    {
        return None;
    }
    let start = format!("{key:08x} ");
    let verdict = VERDICTS.lines().find_map(|line| line.strip_prefix(&start)?.split_once(' '));
    let (when, letters) = verdict.unwrap_or(("slow", ""));
    if when != "each" {
        (*at, *showings, *since) = (now, *showings + 1, 0);
    }
    (when != "never").then_some(letters)
}

/// A word of a text that holds counts. Digits in a name, such as "v3", are none.
fn round_count(word: &str) -> String {
    match word.parse::<i64>() {
        Ok(count) => format!("{}+", count / COUNT_STEP * COUNT_STEP),
        _ if word.starts_with(char::is_alphabetic) || !word.contains(char::is_numeric) => {
            word.into()
        }
        _ => WITHHELD.into(),
    }
}

/// A number of bytes, or what tor's `bytes_to_usage()` makes of one.
fn round_bytes(text: &str) -> Option<String> {
    match text.split_once(' ') {
        None => Some(format!("{}+", text.parse::<i64>().ok()? / BYTE_STEP * BYTE_STEP)),
        Some((_, "kB")) => Some("0+ MB".into()),
        Some((amount, "MB")) => Some(format!("{}+ MB", amount.split_once('.')?.0)),
        Some((_, unit)) => (unit == "GB").then(|| text.into()),
    }
}

/// An argument as the host may see it, if at all.
fn show(letter: char, argument: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(argument);
    match letter {
        's' => Some(text.into()),
        't' => {
            // tor has quoted much of this already, so quotes and backslashes stay.
            let escape = |&byte: &u8| match byte {
                b' '..=b'~' => char::from(byte).to_string(),
                _ => byte.escape_ascii().to_string(),
            };
            let escaped: String = argument.iter().map(escape).collect();
            let (kept, cut) = escaped.split_at(escaped.len().min(MAX_STRANGERS_TEXT));
            Some(format!("{kept}{}", if cut.is_empty() { "" } else { "[...]" }))
        }
        'r' => Some(text.split(' ').map(round_count).collect::<Vec<_>>().join(" ")),
        'b' => round_bytes(&text),
        'o' => Some(String::new()),
        _ => None,
    }
}

/// The line for `format`. `fill` prints a start of the format with tor's arguments, so an argument
/// is what its conversion adds to that, and nothing here needs to know its type.
fn compose(format: &str, letters: &str, fill: impl Fn(&str) -> Vec<u8>) -> Option<String> {
    let (mut line, mut letters, mut done) = (String::new(), letters.chars(), 0);
    let is_last = |c: char| c == '%' || (c.is_ascii_alphabetic() && !"hljzt".contains(c));
    while let Some(start) = format[done..].find('%').map(|at| done + at) {
        line += &format[done..start];
        done = start + 2 + format[start + 1..].find(is_last)?;
        let argument = || fill(&format[..done]).split_off(fill(&format[..start]).len());
        let shown = match &format[start..done] {
            "%%" => Some("%".into()),
            _ => letters.next().filter(|&it| it != '-').and_then(|it| show(it, &argument())),
        };
        line += shown.as_deref().unwrap_or(WITHHELD);
    }
    Some(line + &format[done..])
}

/// What tor logs instead of a message, as a format without conversions; or null for nothing.
/// `function` may be null, and `arguments` points to the format's `va_list`. For any thread.
#[unsafe(no_mangle)]
extern "C" fn tunic_log_filter(
    severity: c_int,
    function: Text,
    format: Text,
    arguments: *mut c_void,
) -> *mut c_char {
    let [function, format] = [&function, &format].map(|text| text.get().unwrap_or_default());
    let admitted = || admit(&mut lock(&SHOWN), key(&function, &format), node::now());
    let letters = (severity <= Severity::Notice as c_int).then(admitted).flatten();
    // SAFETY: each start of the format ends with a whole conversion, or before one.
    let fill = |start: &str| unsafe { linked::fill(start, arguments) };
    let line = letters.and_then(|letters| compose(&format, letters, fill));
    let named = |line| if line == WITHHELD { format!("{line} in {function}()") } else { line };
    ffi::give(line.map(|line| named(line).replace('%', "%%")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The line for a format whose conversions are all "%s".
    fn line(format: &str, letters: &str, arguments: &[&str]) -> String {
        let fill = |start: &str| {
            let mut parts = start.split("%s").map(|part| part.replace("%%", "%"));
            let first = parts.next().unwrap();
            parts.zip(arguments).fold(first, |text, (part, it)| text + it + &part).into_bytes()
        };
        compose(format, letters, fill).unwrap()
    }

    #[test]
    fn an_argument_is_shown_only_by_its_letter() {
        let arguments = ["5", "secret", "é", "twice", "new"];
        let shown = line("At %s%% of %s in %s.%s %s", "s-so", &arguments);
        assert_eq!(shown, "At 5% of [withheld] in é. [withheld]");
        let unaudited = compose("%lu, %2.3f%%, %.*s, %02x.", "", |_| unreachable!());
        assert_eq!(unaudited.unwrap(), "[withheld], [withheld]%, [withheld], [withheld].");
    }

    #[test]
    fn a_strangers_text_is_bounded_and_stays_on_its_line() {
        assert_eq!(line("(%s)", "t", &["\"a\"\n\x1b[2Jé"]), r#"("a"\n\x1b[2J\xc3\xa9)"#);
        let long = line("%s", "t", &[&"\x01".repeat(5000)]);
        assert_eq!(long, r"\x01".repeat(75) + "[...]");
    }

    #[test]
    fn totals_are_as_coarse_as_the_metrics() {
        let counts = line("%s", "r", &["15 v3 and 33 INTRODUCE2 cells, 7/9 or (8) [off]"]);
        assert_eq!(counts, "0+ v3 and 32+ INTRODUCE2 cells, [withheld] or [withheld] [off]");
        let bytes = ["1023 kB", "12.99 MB", "1.25 GB", "2097151", "5 bytes"];
        let shown = line("%s, %s, %s, %s, %s", "bbbbb", &bytes);
        assert_eq!(shown, "0+ MB, 12+ MB, 1.25 GB, 1048576+, [withheld]");
    }

    #[test]
    fn a_format_has_the_verdict_of_its_function() {
        let verdict = |function| admit(&mut BTreeMap::new(), key(function, "%s"), 0);
        assert_eq!(verdict("options_validate_relay_mode"), Some("s"));
        assert_eq!(verdict("log_heartbeat"), Some("r"));
        assert_eq!(verdict("of_a_later_release"), Some(""));
        // circuit_log_path(), which calls tor_log().
        assert_eq!(verdict(""), None);
    }

    #[test]
    fn a_fast_clock_shows_no_more_than_one_event_in_sixteen() {
        let (shown, key) = (&mut Shown::new(), key("", "A cell on circuit %u."));
        let seen = (0..50).filter(|event| admit(shown, key, event * REPEAT_INTERVAL).is_some());
        assert_eq!(Vec::from_iter(seen), [0, 1, 2, 3, 19, 35]);
    }

    #[test]
    fn a_rare_line_is_shown_every_time() {
        let (shown, key) = (&mut Shown::new(), key("", "Heartbeat"));
        assert!((0..50).all(|beat| admit(shown, key, beat * 6 * 60 * 60).is_some()));
    }

    #[test]
    fn only_lines_that_no_stranger_causes_repeat_at_once() {
        let shown = &mut BTreeMap::new();
        let mut repeats = |key| [0, 599, 600].map(|now| admit(shown, key, now).is_some());
        assert_eq!(repeats(key("connection_listener_new", "Opening %s on %s")), [true; 3]);
        assert_eq!(repeats(key("", "A cell on circuit %u.")), [true, false, true]);
        let rejected = "http status 400 (%s) response from dirserver %s. Please correct.";
        assert_eq!(repeats(key("handle_response_upload_dir", rejected)), [true, false, true]);
    }
}
