//! The option table, on any option with any value. Nothing that opens the enclave may come out.
#![no_main]

use tunic_fuzz::seed;
use tunic_torrc::{Command, Entry, Paths, Placement, Role};

const VALID: &str = "ORPort 9001\0DirPortFrontPage notice\0Log notice stdout\0ControlPort 0\0\
    HiddenServiceDir /a/b\0HiddenServicePort 80 unix:/c\0MaxMemInQueues 1 GB\0NumCPUs 2\0\
    ServerTransportPlugin obfs4 proxy 127.0.0.1:1\0SafeLogging 1";

fn entry(line: &str) -> Entry {
    let (key, value) = line.split_once(' ').unwrap_or((line, ""));
    Entry {
        line: 1,
        last_line: 1,
        key: key.into(),
        option: Some(key.into()),
        command: Command::Set,
        value: value.into(),
        obsolete: false,
        error: None,
    }
}

libfuzzer_sys::fuzz_target!(init: seed(VALID), |text: &str| {
    let [data, keys, onion, inputs, output] = ["/d", "/k", "/o", "/i", "/u"].map(String::from);
    let entries: Vec<_> = text.split('\0').map(entry).collect();
    let paths = Paths { data, keys, onion, inputs, output };
    let roles = [Role::Relay, Role::Bridge, Role::Authority, Role::Onion, Role::Client];
    let judge = |role| Placement { role, in_tunnel: false }.judge(&entries, &[], &paths).ok();
    let passed: Vec<_> = roles.into_iter().filter_map(judge).collect();
    for line in passed.iter().flat_map(|effective| effective.text.lines()) {
        assert!(!line.contains(char::is_control) && !line.starts_with("Control"), "{line}");
        assert!(!line.starts_with("Log ") || line == r#"Log "notice stdout""#, "{line}");
        if let Some(page) = line.strip_prefix(r#"DirPortFrontPage "/"#) {
            assert!(page.strip_prefix("i/").is_some_and(|name| !name.contains('/')), "{line}");
        }
    }
});
