use std::collections::BTreeSet;

use super::*;

type Judged = Result<Effective, Vec<Finding>>;

const ROLES: [Role; 5] = [Role::Relay, Role::Bridge, Role::Authority, Role::Onion, Role::Client];

fn paths() -> Paths {
    let [data, keys, onion, inputs, output] =
        ["/data", "/keys", "/onion", "/in", "/out"].map(String::from);
    Paths { data, keys, onion, inputs, output }
}

/// Entries for lines joined by `;`, with names in full.
fn entries(text: &str) -> Vec<Entry> {
    let entry = |(line, text): (u32, &str)| {
        let (key, value) = text.split_once(' ').unwrap_or((text, ""));
        let command = match key.as_bytes()[0] {
            b'+' => Command::Append,
            b'/' => Command::Clear,
            _ => Command::Set,
        };
        let key = key.trim_start_matches(['+', '/']).to_string();
        let option = (key != "%include").then(|| key.clone());
        let value = value.into();
        Entry { line, last_line: line, key, option, command, value, obsolete: false, error: None }
    };
    (1..).zip(text.split_terminator(';')).map(entry).collect()
}

fn least(role: Role) -> &'static str {
    match role {
        Role::Relay => "ORPort 1;",
        Role::Bridge => "ORPort 1;BridgeRelay 1;",
        Role::Authority => {
            "ORPort 1;DirPort 2;AuthoritativeDirectory 1;V3AuthoritativeDirectory 1;"
        }
        Role::Onion => "HiddenServiceDir web;HiddenServicePort 80;",
        Role::Client => "SocksPort 1;",
        Role::Web | Role::Tls => "",
    }
}

fn judge(torrc: &[Entry], policy: &[Entry], role: Role, paths: &Paths) -> Judged {
    Placement { role, in_tunnel: false }.judge(torrc, policy, paths)
}

fn judge_in_tunnel(torrc: &[Entry], policy: &[Entry], role: Role, paths: &Paths) -> Judged {
    Placement { role, in_tunnel: true }.judge(torrc, policy, paths)
}

fn run(role: Role, torrc: &str, policy: &str) -> Judged {
    judge(&entries(&format!("{}{torrc}", least(role))), &entries(policy), role, &paths())
}

#[track_caller]
fn refusal(role: Role, torrc: &str, policy: &str) -> String {
    let findings = run(role, torrc, policy).unwrap_err();
    assert_eq!(findings.len(), 1, "{findings:?}");
    findings[0].to_string()
}

fn lines_for(effective: &Effective, name: &str) -> Vec<String> {
    let is_for = |line: &&str| line.trim_start_matches('/').split(' ').next() == Some(name);
    effective.text.lines().filter(is_for).map(|line| line.replace(name, "").trim().into()).collect()
}

#[test]
fn a_relay_gets_its_own_lines_and_the_forced_ones() {
    let effective = run(Role::Relay, "+Nickname a;DataDirectory /host;SocksPort 0", "").unwrap();
    let expected = r#"ORPort "1"
Nickname "a"
MaxMemInQueues "1 GB"
NumCPUs "2"
SocksPort "0"
DataDirectory "/data"
KeyDirectory "/keys"
ExtORPortCookieAuthFile "/out/extended_orport_auth_cookie"
Log "notice stdout"
SafeLogging "1"
NoExec "1"
DisableDebuggerAttachment "0"
"#;
    assert_eq!(effective.text, expected);
    assert_eq!(effective.notices.len(), 1);
    assert!(effective.notices[0].to_string().starts_with("torrc line 3: DataDirectory is set as"));
}

#[test]
fn the_table_names_each_option_once() {
    let mut seen = BTreeSet::new();
    for rule in rules() {
        assert!(seen.insert(rule.name.to_lowercase()), "{} is listed twice", rule.name);
    }
}

#[test]
fn no_line_for_a_barred_option_reaches_tor_in_any_form_or_role() {
    for (rule, role) in rules().flat_map(|rule| ROLES.map(|role| (rule, role))) {
        let plain = run(role, "", "").unwrap().text;
        let name = rule.name;
        let forms = [format!("{name} 7"), format!("+{name} 7"), format!("/{name}"), name.into()];
        for (form, line) in forms.iter().enumerate() {
            let has_value = form < 2;
            let (from_torrc, from_policy) = (run(role, line, ""), run(role, "", line));
            match rule.class {
                Class::Refused(_) if has_value => {
                    assert!(from_torrc.is_err() && from_policy.is_err(), "{line}");
                }
                Class::Refused(_) | Class::SetAside(_) => {
                    assert_eq!(from_torrc.unwrap().text, plain, "{line}");
                    assert_eq!(from_policy.unwrap().text, plain, "{line}");
                }
                Class::PolicyOnly(roles, _) => {
                    assert!(from_torrc.is_err(), "{line}");
                    assert_eq!(from_policy.unwrap().text != plain, roles.contains(&role), "{line}");
                }
                Class::DefinesRole(roles) if has_value && !roles.contains(&role) => {
                    assert!(from_torrc.is_err(), "{line}");
                }
                Class::Allowed(roles) | Class::DefinesRole(roles) if !roles.contains(&role) => {
                    assert_eq!(from_torrc.unwrap().text, plain, "{line}");
                }
                Class::Allowed(_) | Class::DefinesRole(_) => {}
            }
        }
    }
}

#[test]
fn harmless_values_pass() {
    let torrc = "ControlSocket 0;SafeLogging 1;ExitPolicyRejectPrivate 1;OfflineMasterKey 0";
    let effective = run(Role::Relay, torrc, "").unwrap();
    assert_eq!(effective.notices.len(), 3);
    assert_eq!(lines_for(&effective, "ExitPolicyRejectPrivate"), ["\"1\""]);
    assert!(refusal(Role::Relay, "ControlPort 0 9051", "").contains("controller"));
}

#[test]
fn every_cause_is_reported_at_once() {
    let mut torrc = entries("ControlPort 1;%include x;Future 1;Typo 1;Nickname x;Group x");
    torrc[3].option = None;
    torrc[3].key = "Ty\npo".into();
    torrc[4].error = Some("Bad.".into());
    torrc[5].obsolete = true;
    let found = judge(&torrc, &entries("SafeLogging 0"), Role::Relay, &paths()).unwrap_err();
    let expected = [
        "policy line 1: SafeLogging is refused",
        "torrc line 1: ControlPort is refused: a controller",
        "torrc line 2: %include is refused: an enclave reads no other file",
        "torrc line 3: Future is refused: the enclave has no rule",
        "torrc line 4: Ty?po is refused: tor knows no such option",
        "torrc line 5: Nickname is refused: tor says \"Bad\"",
        "torrc: ORPort is missing",
    ];
    assert_eq!(found.len(), expected.len());
    for (finding, start) in found.iter().zip(expected) {
        assert!(finding.to_string().starts_with(start), "{finding}");
    }
}

#[test]
fn logs_below_notice_are_refused() {
    for value in ["info stdout", "DEBUG-err file x", "[circ]debug notice syslog", "info"] {
        assert!(refusal(Role::Relay, &format!("Log {value}"), "").contains("log at notice"));
    }
    let effective = run(Role::Relay, "Log notice file /var/log/info/debug.log", "").unwrap();
    assert_eq!(lines_for(&effective, "Log"), ["\"notice stdout\""]);
}

#[test]
fn the_torrc_cannot_override_extend_or_clear_the_policy() {
    for line in ["NodeFamily b", "+NodeFamily b", "/NodeFamily", "NodeFamily"] {
        let effective = run(Role::Client, line, "NodeFamily a").unwrap();
        assert_eq!(lines_for(&effective, "NodeFamily"), ["\"a\""]);
        assert_eq!(effective.notices[0].reason, "the policy sets it");
    }
    let effective = run(Role::Relay, "TestingTorNetwork 0", "TestingTorNetwork 1").unwrap();
    assert_eq!(lines_for(&effective, "TestingTorNetwork"), ["\"1\""]);
}

#[test]
fn the_policy_may_give_a_list_in_several_lines() {
    let effective = run(Role::Relay, "", "ExitPolicy accept *:80;ExitPolicy reject *:*").unwrap();
    assert_eq!(lines_for(&effective, "ExitPolicy").len(), 2);
}

#[test]
fn the_policy_does_not_quietly_widen_exposure() {
    assert!(refusal(Role::Relay, "ExitRelay 0", "ExitRelay 1").contains("sets it otherwise"));
    assert!(run(Role::Relay, "ExitRelay 1", "ExitRelay 1").is_ok());
    let said = refusal(Role::Relay, "ExitPolicyRejectPrivate 1", "ExitPolicyRejectPrivate 0");
    assert!(said.contains("sets it otherwise"), "{said}");
}

#[test]
fn the_policy_serves_every_role() {
    let effective = run(Role::Client, "", "ExitRelay 1;ORPort 1;AuthDirPinKeys 0").unwrap();
    assert_eq!(effective, run(Role::Client, "", "").unwrap());
    assert!(refusal(Role::Onion, "", "HiddenServicePort 22").contains("one service"));
}

#[test]
fn a_role_cannot_be_switched_off() {
    for (role, line) in [
        (Role::Relay, "/ORPort"),
        (Role::Relay, "/ORPort;ORPort 00"),
        (Role::Relay, "/ORPort;ORPort -0#1"),
        (Role::Bridge, "BridgeRelay 0"),
        (Role::Bridge, "BridgeRelay"),
        (Role::Authority, "/V3AuthoritativeDirectory"),
    ] {
        assert!(refusal(role, line, "").contains("is missing"), "{line}");
    }
    assert!(refusal(Role::Onion, "/HiddenServicePort", "").contains("every service"));
    assert!(judge(&entries("SocksPort 1"), &[], Role::Onion, &paths()).is_err());
}

#[test]
fn an_empty_torrc_passes_and_serves_nothing() {
    for role in ROLES {
        let text = judge(&[], &[], role, &paths()).unwrap().text;
        assert_eq!(text == offline(role, &paths()), role != Role::Client);
        assert!(offline(role, &paths()).contains("DisableNetwork \"1\""));
    }
}

#[test]
fn only_a_client_gets_the_default_socks_port() {
    let onion = run(Role::Onion, "SocksPort 1;/SocksPort;SocksPort", "").unwrap();
    assert_eq!(lines_for(&onion, "SocksPort").last().unwrap(), "\"0\"");
    let client = judge(&[], &[], Role::Client, &paths()).unwrap();
    assert!(lines_for(&client, "SocksPort").is_empty());
}

#[test]
fn inputs_stay_in_their_folder() {
    for path in ["/keys/secret_id_key", "../keys/x", "..", "a/b", "~", "a b", &"a".repeat(200)] {
        let line = format!("DirPortFrontPage {path}");
        assert!(refusal(Role::Relay, &line, "").contains("plain name"));
        assert!(refusal(Role::Relay, "", &line).contains("plain name"));
    }
    let effective = run(Role::Relay, "DirPortFrontPage 12ab-notice.html", "").unwrap();
    assert_eq!(lines_for(&effective, "DirPortFrontPage"), ["\"/in/12ab-notice.html\""]);
}

#[test]
fn onion_services_stay_in_sealed_storage() {
    let torrc = r"HiddenServiceDir /var/../.my shop/./;HiddenServiceDir C:\tor\ssh";
    let effective = run(Role::Onion, torrc, "").unwrap();
    assert_eq!(effective.onion_services, ["web", "_my_shop", "ssh"]);
    assert_eq!(lines_for(&effective, "HiddenServiceDir")[1], "\"/onion/_my_shop\"");
    assert!(refusal(Role::Onion, "HiddenServiceDir /other/web/", "").contains("also named web"));
    for folder in ["/a/..", "/", ".", ""] {
        assert!(refusal(Role::Onion, &format!("HiddenServiceDir {folder}"), "").contains("a name"));
    }
}

#[test]
fn an_onion_service_may_reach_a_unix_socket() {
    let verdict = value::judge("HiddenServicePort", "80 unix:/run/web", Role::Onion, &paths());
    assert!(matches!(verdict, value::Verdict::Keep(kept) if kept == "80 unix:/run/web"));
}

#[test]
fn unix_listeners_are_refused() {
    for line in ["SocksPort \tunix:\"/a b\"", "MetricsPort unix:a"] {
        assert!(refusal(Role::Onion, line, "").contains("Unix sockets"));
    }
}

#[test]
fn transports_run_outside() {
    let server = refusal(Role::Bridge, "ServerTransportPlugin obfs4 exec /bin/x proxy", "");
    assert!(server.contains("obfs4 proxy ADDRESS"));
    let client = refusal(Role::Client, "ClientTransportPlugin obfs4 exec /bin/x", "");
    assert!(client.contains("obfs4 socks5 ADDRESS"));
    assert!(run(Role::Bridge, "ServerTransportPlugin obfs4 proxy 127.0.0.1:1", "").is_ok());
    assert!(run(Role::Client, "ClientTransportPlugin obfs4 socks5 127.0.0.1:1", "").is_ok());
}

#[test]
fn sizes_fit_the_enclave() {
    for (name, asked, granted, notices) in [
        ("NumCPUs", "8", "8", 0),
        ("NumCPUs", "64", "16", 1),
        ("NumCPUs", "0", "2", 1),
        ("MaxMemInQueues", "1.5 GBytes", "1610612736 bytes", 0),
        ("MaxMemInQueues", "1024mbits", "134217728 bytes", 0),
        ("MaxMemInQueues", "8 GB", "2147483648 bytes", 1),
        ("MaxMemInQueues", "1", "67108864 bytes", 1),
        ("MaxMemInQueues", "0", "1 GB", 1),
    ] {
        let effective = run(Role::Relay, &format!("{name} {asked}"), "").unwrap();
        assert_eq!(lines_for(&effective, name), [quote(granted)]);
        assert_eq!(effective.notices.len(), notices, "{name} {asked}");
    }
}

#[test]
fn values_cannot_start_a_line() {
    let effective = run(Role::Relay, "ContactInfo é\"\nControlPort 1 #\\", "").unwrap();
    assert_eq!(lines_for(&effective, "ContactInfo"), [r#""\xc3\xa9\"\x0aControlPort 1 #\\""#]);
    assert!(refusal(Role::Authority, "ContactInfo a\nr forged", "").contains("control character"));
    assert!(refusal(Role::Relay, "MyFamily a\nonion-key", "").contains("control character"));
    assert!(refusal(Role::Relay, "ContactInfo a\0b", "").contains("control character"));
    assert!(refusal(Role::Relay, "ContactInfo \u{fffd}", "").contains("UTF-8"));
}

#[test]
fn not_even_an_empty_torrc_passes_in_the_web_role() {
    let refusals = judge(&[], &[], Role::Web, &paths()).err().unwrap();
    assert!(refusals[0].reason.contains("web.toml"));
}

#[test]
fn a_tunnel_refuses_what_would_take_links_out_of_it() {
    let relay = "HTTPProxy 127.0.0.1;HTTPSProxy 192.0.2.1:443;Socks4Proxy 127.0.0.1;\
        Socks5Proxy 192.0.2.1;TCPProxy haproxy 127.0.0.1:1;ORPort 127.0.0.1:9001 NoAdvertise;\
        ORPort 127.9.9.9:auto;ORPort [::1]:1;ORPort [::ffff:127.0.0.1]:1;ORPort localhost:1;\
        ORPort 127.1:1;+DirPort 127.0.0.1:2;OutboundBindAddress 127.0.0.1;\
        OutboundBindAddressOR [::1];OutboundBindAddressExit ::1";
    let bridge = "ServerTransportPlugin obfs4 proxy 0.0.0.0:443;ExtORPort auto";
    let onion = "ClientTransportPlugin obfs4 socks5 127.0.0.1:1;Bridge 127.0.0.1:1;Bridge a.test:1";
    for (role, lines) in [(Role::Relay, relay), (Role::Bridge, bridge), (Role::Onion, onion)] {
        for line in lines.split(';') {
            for (torrc, policy) in [(line, ""), ("", line)] {
                assert!(run(role, torrc, policy).is_ok(), "{line}");
                let torrc = entries(&format!("{}{torrc}", least(role)));
                let found = judge_in_tunnel(&torrc, &entries(policy), role, &paths()).unwrap_err();
                assert!(found[0].reason.starts_with("on secureTCP"), "{line}: {found:?}");
            }
        }
    }
}

#[test]
fn a_tunnel_leaves_other_lines_alone_and_counts_no_countries() {
    let relay = "ORPort auto;ORPort 0.0.0.0:1;ORPort [2001:db8::7]:auto;ORPort 443 NoListen;\
        DirPort 192.0.2.7:2;OutboundBindAddress 192.0.2.7;/Socks5Proxy;MetricsPort 127.0.0.1:3";
    let onion = "HiddenServicePort 1 127.0.0.1:1;SocksPort 127.0.0.1:2;Bridge 192.0.2.1:1 AB";
    for (role, lines) in [(Role::Relay, relay), (Role::Bridge, "ExtORPort 0"), (Role::Onion, onion)]
    {
        let torrc = entries(&format!("{}{lines}", least(role)));
        let off =
            "BridgeRecordUsageByCountry \"0\"\nDirReqStatistics \"0\"\nEntryStatistics \"0\"\n";
        let text = judge_in_tunnel(&torrc, &[], role, &paths()).unwrap().text;
        let (before, after) = text.split_once(off).unwrap();
        assert_eq!([before, after].concat(), run(role, lines, "").unwrap().text);
    }
}
