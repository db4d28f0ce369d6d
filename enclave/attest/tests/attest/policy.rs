//! Thresholds, changes of signers, and which policy may replace which.

use tunic_attest::policy::{Bandwidth, KeySet, PolicyFile};
use tunic_attest::*;
use tunic_signing::{Drafting, PolicyKey, key_set, to_bytes, unsigned};

use crate::world::*;

fn keys<const N: usize>() -> [PolicyKey; N] {
    std::array::from_fn(|_| PolicyKey::generate())
}

fn set(threshold: u8, keys: &[&PolicyKey]) -> KeySet {
    key_set(threshold, keys.iter().map(|key| key.public()).collect()).unwrap()
}

fn version(version: u64) -> Policy {
    Policy::new(version, NOW, NOW + DAY)
}

fn signed(sets: Vec<KeySet>, policy: &Policy, signers: &[&PolicyKey]) -> PolicyFile {
    let mut file = unsigned(sets, policy);
    assert!(signers.iter().all(|key| key.sign(&mut file)));
    file
}

fn check(file: &PolicyFile) -> Result<SignedPolicy, Refusal> {
    SignedPolicy::verify(&to_bytes(file), &file.root())
}

#[test]
fn it_takes_k_different_members() {
    let [a, b, c, stranger] = keys();
    let mut file = signed(vec![set(2, &[&a, &b, &c])], &version(1), &[&a, &a]);
    assert!(!stranger.sign(&mut file));
    file.signatures.insert(b.public(), file.signatures[&a.public()]);
    assert_refused(check(&file), Check::Policy, "1 of the 2");
    c.sign(&mut file);
    assert_eq!(check(&file).unwrap().policy(), &version(1));
}

#[test]
fn a_key_set_must_be_sound() {
    let key = PolicyKey::generate();
    let refuses = |words, threshold, keys: Vec<Ed25519Key>| {
        assert_refused(key_set(threshold, keys.clone()), Check::Policy, words);
        let sets = vec![KeySet { threshold, keys, signatures: Default::default() }];
        assert_refused(check(&unsigned(sets, &version(1))), Check::Policy, words);
    };
    refuses("threshold is 0", 0, vec![key.public()]);
    refuses("threshold is 2", 2, vec![key.public()]);
    refuses("repeats a key", 2, vec![key.public(); 2]);
    refuses("limit is 16", 1, (0..17).map(|n| Ed25519Key([n; 32])).collect());
    for count in [0, 33] {
        let file = unsigned(vec![set(1, &[&key]); count], &version(1));
        assert_refused(check(&file), Check::Policy, "1 to 32 key sets");
    }
}

#[test]
fn the_root_covers_keys_and_threshold() {
    let [a, b] = keys();
    let root = signed(vec![set(2, &[&a, &b])], &version(1), &[]).root();
    for other in [set(1, &[&a, &b]), set(1, &[&a])] {
        let bytes = to_bytes(&signed(vec![other], &version(1), &[&a]));
        assert_refused(SignedPolicy::verify(&bytes, &root), Check::PolicyRoot, "has root");
    }
}

#[test]
fn signatures_cover_the_body_and_its_network() {
    let [a, b] = keys();
    let mut file = signed(vec![set(1, &[&a])], &version(1), &[&a]);
    let mut elsewhere = unsigned(vec![set(1, &[&a, &b])], &version(1));
    elsewhere.signatures = file.signatures.clone();
    assert_refused(check(&elsewhere), Check::Policy, "0 of the 1");
    file.body = file.body.replace("false", "true");
    assert_refused(check(&file), Check::Policy, "0 of the 1");
}

#[test]
fn an_unknown_member_or_format_is_refused() {
    let (world, key) = (World::new(), PolicyKey::generate());
    for member in ["\"version\"", "\"measurement\"", "\"cpu_svn\""] {
        let mut file = unsigned(vec![set(1, &[&key])], &world.policy);
        file.body = file.body.replace(member, &format!("\"new_limit\":1,{member}"));
        key.sign(&mut file);
        assert_refused(check(&file), Check::Policy, "new_limit");
    }
    let verify = |bytes: &[u8]| SignedPolicy::verify(bytes, &PolicyRoot([0; 32]));
    assert_refused(verify(br#"{"tunic_policy":2}"#), Check::Policy, "format 2");
    assert_refused(verify(&vec![b' '; SignedPolicy::MAX_LEN + 1]), Check::Policy, "limit");
}

#[test]
fn signed_nonsense_is_refused() {
    let key = PolicyKey::generate();
    let refuses = |words, spoil: fn(&mut Policy)| {
        let mut policy = version(1);
        spoil(&mut policy);
        assert_refused(
            check(&signed(vec![set(1, &[&key])], &policy, &[&key])),
            Check::Policy,
            words,
        );
    };
    refuses("at least 1", |p| p.version = 0);
    refuses("max_relays_per_cpu", |p| p.max_relays_per_cpu = Some(0));
    refuses("one line", |p| p.tor_options.push("Nickname a\nControlPort 1".into()));
    refuses("one line", |p| p.tor_options.push("Nickname \\".into()));
}

#[test]
fn what_no_signer_can_mean_is_not_signed() {
    let refuses = |words, spoil: fn(&mut Policy)| {
        let mut policy = version(1);
        spoil(&mut policy);
        assert_refused(tunic_signing::check_sense(&policy), Check::Policy, words);
    };
    refuses("later than issued", |p| p.expires = NOW);
    refuses("not a name", |p| p.accept("a b", BUILD));
    refuses("control character", |p| {
        p.accept("tor", BUILD);
        p.programs.get_mut("tor").unwrap()[0].note = "\x1b[2J".into();
    });
    refuses("name a status", |p| p.tcb_statuses.clear());
    refuses("Revoked", |p| p.tcb_statuses.push(TcbStatus::Revoked));
    refuses("percent", |p| p.bandwidth = Some(Bandwidth { percent_of_peak: 0, floor_kb: 1 }));
}

#[test]
fn a_change_of_signers_takes_both_sides() {
    let [old, new, idle] = keys();
    let sets = vec![set(1, &[&old]), set(1, &[&new, &idle])];
    let seized = signed(sets.clone(), &version(2), &[&new]);
    assert_refused(check(&seized), Check::Policy, "outgoing");
    assert_refused(check(&signed(sets.clone(), &version(2), &[&old])), Check::Policy, "incoming");
    let mut file = signed(sets, &version(2), &[&old, &new]);
    assert_eq!(check(&file).unwrap().root(), old.sign_alone(&version(1)).unwrap().root());

    let by_outgoing = signed(file.key_sets.clone(), &version(3), &[&old]);
    assert_refused(check(&by_outgoing), Check::Policy, "the policy has 0");
    file.key_sets[1].threshold = 2;
    assert_refused(check(&file), Check::Policy, "outgoing");
}

#[test]
fn only_a_newer_policy_of_the_same_chain_succeeds() {
    let [old, new, thief] = keys();
    let first = |policy: &Policy| old.sign_alone(policy).unwrap();
    let held = first(&version(2));
    assert_eq!(held.succeeds(&held), Ok(()));
    assert_eq!(first(&version(3)).succeeds(&held), Ok(()));
    assert_refused(first(&version(1)).succeeds(&held), Check::Policy, "older");
    let changed = Policy { allow_imported: true, ..version(2) };
    assert_refused(first(&changed).succeeds(&held), Check::Policy, "other content");
    let foreign = new.sign_alone(&version(3)).unwrap();
    assert_refused(foreign.succeeds(&held), Check::PolicyRoot, "has root");

    let rotate = |to, number| {
        check(&signed(vec![set(1, &[&old]), set(1, &[to])], &version(number), &[&old, to])).unwrap()
    };
    let rotated = rotate(&new, 3);
    assert_eq!(rotated.succeeds(&held), Ok(()));
    assert_refused(first(&version(9)).succeeds(&rotated), Check::Policy, "replaced");
    assert_refused(rotate(&thief, 9).succeeds(&rotated), Check::Policy, "replaced");
}

#[test]
fn a_key_survives_its_file() {
    let key = PolicyKey::generate();
    assert_eq!(PolicyKey::from_file_bytes(&key.to_file_bytes()).unwrap().public(), key.public());
    let public = key.public().to_string();
    assert_refused(PolicyKey::from_file_bytes(public.as_bytes()), Check::Format, "secret key");
}
