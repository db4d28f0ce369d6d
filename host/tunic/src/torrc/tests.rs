//! Staging, against the tor that `make build` leaves. tests/test_torrc.py covers the commands.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tunic_torrc::Role;

use super::report::Report;
use super::{Placement, Staged, StagedText, role_of, stage};

struct Host {
    tor: PathBuf,
    folder: TempDir,
}

impl Host {
    fn new() -> Self {
        let tor = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../build/image/bin/tor");
        assert!(tor.exists(), "these tests need tor: run `make build`");
        Self { tor, folder: tempfile::tempdir().unwrap() }
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    fn stage(&self, role: Role, torrc: &str, policy: &[&str]) -> Result<Staged, Report> {
        let policy: Vec<_> = policy.iter().map(ToString::to_string).collect();
        stage(&self.tor, &self.write("torrc", torrc), Placement { role, in_tunnel: false }, &policy)
            .unwrap()
    }
}

fn value_of(staged: &Staged, option: &str) -> Option<String> {
    let text = StagedText::parse(staged.torrc.as_bytes());
    Some(text.value(option).to_string()).filter(|value| !value.is_empty())
}

fn content_of<'a>(staged: &'a Staged, option: &str) -> Option<&'a [u8]> {
    let name = value_of(staged, option)?;
    staged.files.iter().find(|file| file.0 == name).map(|file| file.1.as_slice())
}

#[test]
fn includes_are_flattened_and_inputs_named_by_content() {
    let host = Host::new();
    host.write("more/page.conf", "dirportfrontp www/notice.html\n");
    let names = ["old", "new"].map(|content| {
        host.write("www/notice.html", content);
        let staged = host.stage(Role::Relay, "ORPort 9001\n%include more\n", &[]).unwrap();
        assert!(staged.torrc.starts_with("ORPort \"9001\"\nDirPortFrontPage "), "{}", staged.torrc);
        assert_eq!(content_of(&staged, "DirPortFrontPage"), Some(content.as_bytes()));
        value_of(&staged, "DirPortFrontPage").unwrap()
    });
    assert_ne!(names[0], names[1]);
}

#[test]
fn the_hosts_resolver_is_a_servers_default_only() {
    let host = Host::new();
    let option = "ServerDNSResolvConfFile";
    let relay = host.stage(Role::Relay, "ORPort 9001", &[]).unwrap();
    assert_eq!(content_of(&relay, option), fs::read("/etc/resolv.conf").ok().as_deref());
    assert!(value_of(&relay, "NumCPUs").is_some());
    assert_eq!(value_of(&host.stage(Role::Client, "", &[]).unwrap(), option), None);

    let named = host.stage(Role::Relay, &format!("ORPort 9001\n{option} absent"), &[]).unwrap();
    assert_eq!(named.torrc.matches(&format!("{option} ")).count(), 1);
    assert_eq!(content_of(&named, option), None);
    assert!(named.notices[0].contains("torrc:2: ServerDNSResolvConfFile is set aside"));
}

#[test]
fn an_empty_torrc_stays_empty() {
    let host = Host::new();
    for role in [Role::Relay, Role::Bridge, Role::Authority, Role::Onion] {
        assert_eq!(host.stage(role, "# Nothing yet.\n", &[]).unwrap().torrc, "");
    }
}

#[test]
fn the_policy_takes_part() {
    let host = Host::new();
    let policy = ["EnableRemoteAttest 1", "RelaySGXOnly 1", "LinkSGXOnly 1", "NumCPUs 1"];
    let staged = host.stage(Role::Relay, "ORPort 9001", &policy).unwrap();
    assert_eq!(value_of(&staged, "NumCPUs"), None);

    let refusal = |policy| host.stage(Role::Relay, "ORPort 9001", policy).unwrap_err().to_string();
    assert!(refusal(&["NumCPUs 1", "ControlPort 1"]).starts_with("policy:2: ControlPort is refu"));
    assert!(refusal(&["TestingTorNetwork 1"]).starts_with("policy: tor says"));
}

#[test]
fn a_private_service_keeps_its_clients_or_does_not_start() {
    let host = Host::new();
    let key = format!("descriptor:x25519:{}", "A".repeat(52));
    host.write("hs/shop/authorized_clients/alice.auth", &key);
    let torrc = "HiddenServiceDir hs/shop/\nHiddenServicePort 80\n\
                 HiddenServiceDir hs/blog\nHiddenServicePort 80\n";
    let services = host.stage(Role::Onion, torrc, &[]).unwrap().services;
    assert_eq!(services["shop"].clients["alice.auth"], key);
    assert!(services["blog"].clients.is_empty());

    host.write("hs/blog/authorized_clients", "not a folder");
    let place = Placement { role: Role::Onion, in_tunnel: false };
    assert!(stage(&host.tor, &host.write("torrc", torrc), place, &[]).is_err());
}

#[test]
fn the_role_follows_from_the_options_that_are_on() {
    let host = Host::new();
    for (torrc, role) in [
        ("ORPort 1\nBridgeRelay 1\nAuthoritativeDirectory 1", Role::Authority),
        ("ORPort 1\nBridgeRelay 1", Role::Bridge),
        ("HiddenServiceDir web\nORPort 1", Role::Relay),
        ("HiddenServiceDir web", Role::Onion),
        ("ORPort 0\nBridgeRelay 1\nBridgeRelay 0", Role::Client),
    ] {
        assert_eq!(role_of(&host.tor, &host.write("torrc", torrc)).unwrap(), role, "{torrc}");
    }
}
