use tunic_attest::{Hex, Measurement};

use super::*;

const SIGNING_KEY: &str = "keys/ed25519_signing_secret_key";
const WEEK: u64 = 7 * CONSENSUS_USE;

pub fn label(builds: &[u8], options: Option<u8>) -> KeyLabel {
    let builds = builds.iter().map(|&build| Measurement([build; 32])).collect();
    KeyLabel { policy_version: 1, options: options.map(|it| Hex([it; 32])), builds }
}

/// The files of a tor whose onion key is `number` throughout.
pub fn made(number: u8) -> Files {
    [NTOR_KEY, SIGNING_KEY].map(|name| (name.into(), vec![number; 96].into())).into()
}

pub fn holding(number: u8, label: KeyLabel) -> Confined {
    let mut confined = Confined::default();
    confined.relabel(label);
    confined.observe(made(number));
    confined
}

pub fn served(confined: &Confined) -> Vec<u8> {
    confined.clone().serve(0, WEEK).iter().map(|secret| secret[0]).collect()
}

#[test]
fn a_key_keeps_the_label_of_its_birth() {
    let mut confined = holding(10, label(&[1], Some(0)));
    confined.relabel(KeyLabel { policy_version: 2, ..label(&[1], Some(0)) });
    assert!(confined == holding(10, label(&[1], Some(0))));

    confined.relabel(label(&[1, 2], Some(0)));
    assert_eq!(confined.files().keys().collect::<Vec<_>>(), [SIGNING_KEY]);
    confined.observe(made(11));
    confined.retire_unlabelled(&made(9));
    confined.retire_unlabelled(&made(10));
    let going_to = |build: Option<u8>| {
        let (going, _) = confined.split_for(build.map(|it| Measurement([it; 32])).as_ref());
        going.iter().map(|key| key.file[0]).collect::<Vec<_>>()
    };
    assert_eq!(going_to(Some(1)), [10, 9, 11]);
    assert_eq!(going_to(Some(2)), [9, 11]);
    assert_eq!(going_to(Some(3)), [9]);
    assert_eq!(going_to(None), [9]);
}

#[test]
fn other_options_drop_every_key_that_has_a_digest() {
    let mut confined = holding(10, label(&[1], None));
    confined.retire_unlabelled(&made(9));
    for (number, options) in [(11, Some(0)), (12, Some(1)), (13, None)] {
        confined.relabel(label(&[1], options));
        assert!(confined.files().is_empty());
        assert_eq!(served(&confined), [9, 10]);
        confined.observe(made(number));
    }
}

#[test]
fn the_grace_period_starts_when_the_node_runs_without_the_key() {
    let mut confined = holding(10, label(&[1], None));
    confined.retire_current();
    assert_eq!(confined.serve(9 * WEEK, WEEK).len(), 1);
    assert_eq!(confined.serve(5 * WEEK, WEEK).len(), 1);
    assert_eq!(confined.serve(6 * WEEK, WEEK).len(), 1);
    assert_eq!(confined.serve(6 * WEEK + 1, WEEK).len(), 0);
}

#[test]
fn only_so_many_keys_are_kept_and_none_that_is_cut_short() {
    let mut confined = Confined::default();
    (0..40).for_each(|number| confined.retire_unlabelled(&made(number)));
    confined.retire_unlabelled(&[(NTOR_KEY.into(), vec![99; 63].into())].into());
    assert_eq!(served(&confined), (8..40).collect::<Vec<_>>());
}

#[test]
fn a_key_is_stranded_for_a_day_by_a_build_that_it_does_not_name() {
    let mut confined = holding(10, label(&[1, 2], None));
    confined.relabel(label(&[1], None));
    confined.observe(made(11));
    assert!(!confined.would_strand_a_key(0));
    confined.relabel(label(&[1, 2], None));
    confined.serve(0, WEEK);
    assert!(confined.would_strand_a_key(CONSENSUS_USE - 1));
    assert!(!confined.would_strand_a_key(CONSENSUS_USE));
}
