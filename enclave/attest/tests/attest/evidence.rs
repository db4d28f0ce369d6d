//! The binary form and the directory item.

use ring::digest::{SHA512, digest};
use tunic_attest::*;

use crate::world::*;

#[test]
fn a_later_release_may_add_claims() {
    let world = World::new();
    let mut json = serde_json::to_value(&world.claims).unwrap();
    json["tunnel_key"] = "later".into();
    let json = json.to_string().into_bytes();
    let data = digest(&SHA512, &[b"tunic evidence 1\0", &json[..]].concat());
    let quote = world.platform().quote(data.as_ref().try_into().unwrap()).unwrap();
    let evidence = Evidence::parse(&assemble(&json, &quote)).unwrap();
    let attested = world.verifier().verify(&evidence, &world.expect, NOW).unwrap();
    assert_eq!(attested.claims, world.claims);
}

#[test]
fn malformed_evidence() {
    let good = World::new().evidence();
    let refuses = |words, change: fn(&mut Vec<u8>)| {
        let mut bytes = good.as_bytes().to_vec();
        change(&mut bytes);
        assert_refused(Evidence::parse(&bytes), Check::Format, words);
    };
    refuses("not Tunic evidence", |bytes| bytes[0] ^= 1);
    refuses("format 2", |bytes| bytes[9] = 2);
    refuses("bad claims", |bytes| bytes[12] = b'!');
    refuses("cut short", |bytes| bytes.truncate(1000));
    refuses("bytes follow", |bytes| bytes.push(0));
    refuses("limit of 12000", |bytes| bytes.resize(12_001, 0));
}

#[test]
fn claims_that_repeat_a_member_or_hold_odd_names() {
    let json = serde_json::to_string(&World::new().claims).unwrap();
    let refuses = |words, replacement: &str| {
        let json = json.replace(r#""program":"tor""#, replacement);
        assert_refused(Evidence::parse(&assemble(json.as_bytes(), b"")), Check::Format, words);
    };
    refuses("duplicate", r#""program":"tor","program":"nginx""#);
    refuses("duplicate", r#""program":"tor","relay":null"#);
    refuses("duplicate", r#""program":"tor","receive_key":null,"receive_key":null"#);
    refuses("a name", r#""program":"tor\n[notice] all is well""#);
    refuses("a name", r#""program":"tor","onion_addresses":["\u001b[2J"]"#);
    refuses("a name", r#""program":"""#);
    refuses("a name", &format!(r#""program":"{}""#, "a".repeat(65)));
}

#[test]
fn too_many_claims_are_not_issued() {
    let mut world = World::new();
    for count in [200, 2000] {
        world.node().onion_addresses = vec!["a".repeat(56); count];
        let error = Evidence::issue(&world.platform(), &world.claims).unwrap_err();
        assert!(error.to_string().contains("over the limit"), "{error}");
    }
}

#[test]
fn the_item_is_found_only_at_a_line_start() {
    let evidence = World::new().evidence();
    let item = evidence.to_item();
    assert!(item.lines().all(|line| line.len() <= 64));
    let find = |document: String| Evidence::from_document(document.as_bytes()).unwrap();
    assert_eq!(find(format!("router a\n{item}router-signature\n")), Some(evidence.clone()));
    assert_eq!(find(item.replace('\n', "\r\n")), Some(evidence));
    assert_eq!(find(format!("contact {item}")), None);
    assert_eq!(find("tunic-evidence-2\n".into()), None);
}

#[test]
fn malformed_items() {
    let item = World::new().evidence().to_item();
    let refuses = |words, document: String| {
        assert_refused(Evidence::from_document(document.as_bytes()), Check::Format, words);
    };
    refuses("two", item.repeat(2));
    refuses("two", item.clone() + "tunic-evidence argument\n");
    refuses("no TUNIC EVIDENCE object", "tunic-evidence\nrouter a\n".into());
    refuses("no END line", item[..500].into());
    refuses("not base64", item.replacen("VFVO", "****", 1));
    refuses("limit", item.replacen("VFVO", &"A".repeat(16_000), 1));
}

#[test]
fn an_item_is_not_read_past_the_limit() {
    let endless =
        format!("tunic-evidence\n-----BEGIN TUNIC EVIDENCE-----\n{}", "AAAA\n".repeat(4001));
    assert_refused(Evidence::from_document(endless.as_bytes()), Check::Format, "limit");
}

#[test]
fn a_detail_is_one_short_printable_line() {
    let refusal = Refusal::new(Check::TeeType, format!("a\n\x1b\u{202e}{}", "b".repeat(9000)));
    assert!(refusal.to_string().starts_with("tee-type: a???bbb"));
    assert_eq!(refusal.detail.len(), Refusal::MAX_DETAIL);
}

#[test]
fn collateral_cannot_bring_its_own_pck_certificate() {
    let mut documents = World::new().vendor.collateral(NOW).entries()[0].documents.clone();
    documents.pck_certificate_chain = Some("another CPU's".into());
    let bundle = Collateral::parse(&serde_json::to_vec(&documents).unwrap()).unwrap();
    assert_eq!(bundle.entries()[0].documents.pck_certificate_chain, None);
}

#[test]
fn malformed_collateral() {
    let json = World::new().vendor.collateral(NOW).to_json();
    let refuses = |words, json: String| {
        assert_refused(Collateral::parse(json.as_bytes()), Check::Collateral, words);
    };
    refuses("retired TCB info v2", json.replace(r#"\"version\":3"#, r#"\"version\":2"#));
    refuses("not for SGX", json.replace(r#"\"SGX\""#, r#"\"TDX\""#));
    refuses("malformed", json[..100].into());
    refuses("limit", " ".repeat(Collateral::MAX_LEN + 1));
}
