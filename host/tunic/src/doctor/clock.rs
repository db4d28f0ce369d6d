//! Whether the host's time daemon may step the clock back while nodes run.
//!
//! `tunic run` absorbs small steps, so nothing here is worse than a warning.

use std::fs;
use std::process::Command;

use super::finding::Finding;
use crate::process;

const CHRONYD: &str = "/usr/sbin/chronyd";
const NTPD_SETTINGS: [&str; 2] = ["/etc/ntpsec/ntp.conf", "/etc/ntp.conf"];

const USE_CHRONY: &str = "Run the playbook tunic.fleet.prepare; or install chrony, end \
    /etc/chrony/chrony.conf with the lines `makestep 1 3` and `leapsecmode slew`, and restart it.";

pub fn check() -> Finding {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let names = processes.filter_map(|it| fs::read_to_string(it.path().join("comm")).ok());
    let names = Vec::from_iter(names);
    let runs = |daemon: &str| names.iter().any(|name| name.trim_end() == daemon);
    // Linux keeps 15 characters of a name.
    if runs("systemd-timesyn") {
        Finding::warning("systemd-timesyncd steps the clock when it is 0.4 s off", USE_CHRONY)
    } else if runs("chronyd") {
        // It prints its settings with all that they include.
        match process::output_of(Command::new(CHRONYD).arg("-p")) {
            Ok(settings) => chrony(&settings),
            Err(error) => Finding::warning(
                format!("chrony's settings cannot be read: {}", format!("{error:#}").trim_end()),
                "Run the doctor as root, and see that `chronyd -p` works.",
            ),
        }
    } else if runs("ntpd") {
        ntpd(&NTPD_SETTINGS.iter().find_map(|it| fs::read_to_string(it).ok()).unwrap_or_default())
    } else {
        Finding::warning(
            "no time daemon is seen to run, so the clock drifts or is set from elsewhere",
            format!("{USE_CHRONY} In a container, do so on its host."),
        )
    }
}

/// The words of each line that starts with `directive`, after that.
fn lines_of<'a>(settings: &'a str, directive: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    settings.lines().filter_map(move |line| {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        words.next()?.eq_ignore_ascii_case(directive).then(|| words.collect())
    })
}

fn chrony(settings: &str) -> Finding {
    /// Updates come seconds apart at first, and then minutes.
    const UPDATES_AT_START: u32 = 10;
    let last = |directive, index| lines_of(settings, directive).last()?.get(index).copied();
    let is_early = |limit: &str| limit.parse().is_ok_and(|limit: u32| limit <= UPDATES_AT_START);
    let slews = |mode: &str| ["slew", "ignore"].iter().any(|it| mode.eq_ignore_ascii_case(it));
    if !last("makestep", 1).is_none_or(is_early) {
        Finding::warning("chrony's makestep lets it step the clock long after boot", USE_CHRONY)
    } else if !last("leapsecmode", 0).is_some_and(slews) {
        Finding::warning("chrony steps the clock back at a leap second", USE_CHRONY)
    } else {
        Finding::ok("chrony only slews the clock, once it has started")
    }
}

fn ntpd(settings: &str) -> Finding {
    let forbids = |pair: &[&str]| matches!(pair, ["step" | "stepback", "0"]);
    if lines_of(settings, "tinker").any(|words| words.chunks(2).any(forbids)) {
        Finding::ok("ntpd never steps the clock back")
    } else {
        let fix = "Add `tinker step 0` to its ntp.conf and restart it, or replace it with chrony.";
        Finding::warning("ntpd may step the clock", fix)
    }
}

#[cfg(test)]
mod tests {
    use super::super::finding::State;
    use super::*;

    #[test]
    fn chronys_last_word_counts() {
        for (settings, state) in [
            ("leapsecmode slew", State::Ok),
            ("makestep 1 -1\nmakestep 1 3\nLeapSecMode Slew", State::Ok),
            ("makestep 1 3\nmakestep 1 -1\nleapsecmode slew", State::Warning),
            ("makestep 1 1000\nleapsecmode slew", State::Warning),
            ("leapsecmode slew\nleapsecmode step", State::Warning),
            ("makestep 1 3", State::Warning),
        ] {
            assert_eq!(chrony(settings).state, state, "{settings}");
        }
    }

    #[test]
    fn ntpd_steps_unless_it_is_told_not_to() {
        assert_eq!(ntpd("tinker panic 0 step 0 # Slew").state, State::Ok);
        assert_eq!(ntpd("# tinker step 0\ntinker panic 0 step 0.5").state, State::Warning);
    }
}
