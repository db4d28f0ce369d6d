//! `verify --https` with a policy, against servers on loopback.

use std::net::TcpListener;
use std::sync::LazyLock;
use std::time::Duration;

use openssl::ssl::SslVersion;
use tunic_attest::platform::Simulated;
use tunic_attest::*;
use tunic_signing::PolicyKey;
use tunic_simulation::Vendor;
use tunic_verifier::tls::Server;
use tunic_verifier::verify::{Question, https};
use tunic_web_settings::tls;

use crate::certificates::*;
use crate::fixtures::*;
use crate::site::*;

static NETWORK: LazyLock<Network> = LazyLock::new(Network::new);

fn question() -> Question<'static> {
    Question { program: tls::PROGRAM, ..NETWORK.question() }
}

fn verdict(site: Site) -> Result<Attested, Refusal> {
    site.visited(|server| https::check(&question(), server, PATIENCE)).unwrap().1
}

fn honest(key: &Key) -> Extension {
    key.evidence(&NETWORK, &NETWORK.platform(), |_| ())
}

fn node(key: &Key, evidence: Extension) -> Site {
    Site::new(key, &[]).with_evidence(key, &[evidence])
}

#[test]
fn a_web_node_passes_in_either_version_of_tls() {
    for version in [SslVersion::TLS1_2, SslVersion::TLS1_3] {
        let (key, question) = (Key::new(), question());
        let site = node(&key, honest(&key)).up_to(version);
        let (seen, verdict) = site.visited(|it| https::check(&question, it, PATIENCE)).unwrap();
        assert_eq!(seen.tls_key.0, openssl::sha::sha256(&key.public()));
        assert_eq!(verdict.unwrap().bound.tls_key, Some(seen.tls_key));
    }
}

#[test]
fn a_plain_server_has_no_evidence_whether_or_not_it_takes_the_name() {
    let key = Key::new();
    for site in [Site::new(&key, &[]), Site::new(&key, &[]).with_evidence(&key, &[])] {
        assert_eq!(verdict(site).unwrap_err().check, Check::NoEvidence);
    }
}

#[test]
fn a_server_with_ra_tls_is_told_apart() {
    let key = Key::new();
    let refusal = verdict(Site::new(&key, &[key.dice(&NETWORK.platform())])).unwrap_err();
    assert!(refusal.check == Check::NoEvidence && refusal.detail.contains("--mrenclave"));
}

#[test]
fn evidence_copied_onto_another_key_is_refused() {
    assert_eq!(verdict(node(&Key::new(), honest(&Key::new()))).unwrap_err().check, Check::Keys);
}

#[test]
fn an_enclave_that_answers_only_for_the_evidence_name_is_refused() {
    let inside = Key::new();
    let site = Site::new(&Key::new(), &[]).with_evidence(&inside, &[honest(&inside)]);
    assert_eq!(verdict(site).unwrap_err().check, Check::Keys);
}

#[test]
fn wrong_claims_are_refused() {
    let refused = |check, change: fn(&mut Claims)| {
        let key = Key::new();
        let evidence = key.evidence(&NETWORK, &NETWORK.platform(), change);
        assert_eq!(verdict(node(&key, evidence)).unwrap_err().check, check);
    };
    refused(Check::PolicyRoot, |claims| claims.policy_root = PolicyRoot([1; 32]));
    refused(Check::Program, |claims| (claims.program, claims.role) = ("tor".into(), Role::Relay));
    refused(Check::Role, |claims| claims.role = Role::Client);
    refused(Check::Keys, |claims| claims.statement = Statement::Node(NodeEvidence::default()));
}

#[test]
fn a_key_that_counts_as_imported_is_refused_whatever_the_policy_allows() {
    let fault = |allow_imported, least_version, change: fn(&mut Claims)| {
        let mut policy = NETWORK.verifier.policy().policy().clone();
        (policy.allow_imported, policy.min_birth.policy_version) = (allow_imported, least_version);
        let policy = PolicyKey::generate().sign_alone(&policy).unwrap();
        let key = Key::new();
        let evidence = key.evidence(&NETWORK, &NETWORK.platform(), |claims| {
            claims.policy_root = policy.root();
            change(claims);
        });
        let verifier = Verifier::new(policy, NETWORK.verifier.collateral().clone());
        let question = Question { verifier: &verifier, ..question() };
        let outcome = node(&key, evidence).visited(|it| https::check(&question, it, PATIENCE));
        outcome.unwrap().1.err().map(|refusal| refusal.check)
    };
    for allowed in [false, true] {
        assert_eq!(fault(allowed, 1, |_| ()), None);
        assert_eq!(fault(allowed, 2, |_| ()), Some(Check::Origin));
        assert_eq!(fault(allowed, 1, |it| it.origin = Origin::Imported), Some(Check::Origin));
    }
}

#[test]
fn wrong_enclaves_are_refused() {
    for (check, platform) in NETWORK.wrong_platforms() {
        let key = Key::new();
        let evidence = key.evidence(&NETWORK, &platform, |_| ());
        assert_eq!(verdict(node(&key, evidence)).unwrap_err().check, check);
    }
}

#[test]
fn a_web_node_and_tors_nodes_never_pass_as_each_other() {
    let judge = |program: &str, role, wanted| {
        let relay = NETWORK.relay_with(|it| (it.program, it.role) = (program.into(), role));
        let (binding, purpose) = (DangerouslyUnbound, Purpose::Link);
        let expect = Expect { program: wanted, roles: &[Role::Web, Role::Relay], binding, purpose };
        NETWORK.verifier.verify(&relay.evidence, &expect, NOW).err().map(|refusal| refusal.check)
    };
    assert_eq!(judge("web", Role::Web, "web"), None);
    assert_eq!(judge("tor", Role::Relay, "tor"), None);
    assert_eq!(judge("web", Role::Web, "tor"), Some(Check::Program));
    assert_eq!(judge("tor", Role::Web, "tor"), Some(Check::Role));
    assert_eq!(judge("web", Role::Relay, "web"), Some(Check::Role));
}

#[test]
fn a_malformed_extension_is_refused() {
    let key = Key::new();
    let (oid, value) = honest(&key);
    for extensions in [
        vec![(oid, value[4..].to_vec())],
        vec![(oid, [&[0x03], &value[1..]].concat())],
        vec![(oid, value[..value.len() - 1].to_vec())],
        vec![(oid, [&value[..], &[0]].concat())],
        vec![(oid, value.clone()), (oid, value.clone())],
    ] {
        let site = Site::new(&key, &[]).with_evidence(&key, &extensions);
        assert_eq!(verdict(site).unwrap_err().check, Check::Format);
    }
}

#[test]
fn an_oversized_certificate_is_not_read() {
    let key = Key::new();
    let refusal = verdict(node(&key, (tls::EVIDENCE_OID, vec![0; 110_000]))).unwrap_err();
    assert!(refusal.detail.contains("excessive message size"), "{refusal}");
}

#[test]
fn silence_is_no_verdict() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = server_at(listener.local_addr().unwrap());
    let error = https::check(&question(), &server, Duration::from_millis(200)).unwrap_err();
    assert!(format!("{error:#}").contains("timed out"), "{error:#}");
}

#[test]
fn either_kind_of_server_names_its_cpu_model() {
    let (key, cpu) = (Key::new(), NETWORK.vendor.new_cpu(2, Vendor::CURRENT_LEVEL));
    let platform = Simulated::new(cpu, BUILD);
    let model = |site: Site| site.visited(|server| https::cpu_model(server, PATIENCE)).ok();
    assert_eq!(
        model(node(&key, key.evidence(&NETWORK, &platform, |_| ()))),
        Some(Vendor::fmspc(2))
    );
    assert_eq!(model(Site::new(&key, &[key.legacy(&platform)])), Some(Vendor::fmspc(2)));
    assert_eq!(model(Site::new(&key, &[])), None);
}

#[test]
fn addresses_are_read_as_browsers_read_them() {
    for (text, address, name) in [
        ("example.org", "example.org:443", Some("example.org")),
        (" Example.ORG.:8443\r\n", "Example.ORG.:8443", Some("example.org")),
        ("HTTPS://example.org/a:1?b=@#c", "example.org:443", Some("example.org")),
        ("example.org/?next=http://example.com", "example.org:443", Some("example.org")),
        ("https://192.0.2.1:1", "192.0.2.1:1", None),
        ("https://[2001:db8::1]/", "[2001:db8::1]:443", None),
        ("[2001:db8::1]:8443", "[2001:db8::1]:8443", None),
        ("2001:db8::1", "[2001:db8::1]:443", None),
    ] {
        let server: Server = text.parse().unwrap();
        assert_eq!((&*server.to_string(), server.name.as_deref()), (address, name));
    }
    for (text, words) in [
        ("", "not a host name"),
        ("a..b", "not a host name"),
        ("a\\b", "not a host name"),
        ("[example.org]", "not a host name"),
        ("bücher.example", "xn--"),
        ("http://example.org", "https://"),
        ("https://example.org@example.com", "user name"),
        ("example.org:0", "not a port"),
        ("example.org:65536", "not a port"),
        ("Evidence.tunic.invalid.", "the site itself"),
    ] {
        let error = text.parse::<Server>().unwrap_err().to_string();
        assert!(error.contains(words), "{text}: {error}");
    }
}
