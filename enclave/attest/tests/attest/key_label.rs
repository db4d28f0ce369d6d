use tunic_attest::key_label::NOTICE;
use tunic_attest::*;
use tunic_signing::Drafting;

use crate::world::*;

const OTHER: Measurement = Measurement([8; 32]);

/// A relay whose key the build `OTHER` can hold, which the policy accepts for three days.
fn sharing() -> World {
    let mut world = World::new();
    world.policy.accept("tor", OTHER);
    world.policy.programs.get_mut("tor").unwrap()[1].until = Some(NOW + 3 * DAY);
    world.node().key_label = Some(KeyLabel::new(Some(&world.policy), BUILD, NOW));
    world
}

#[test]
fn a_label_has_the_builds_with_a_day_left_and_always_the_own() {
    let mut policy = sharing().policy;
    let builds = |policy: &Policy, own, now| KeyLabel::new(Some(policy), own, now).builds;
    let last_moment = NOW + 3 * DAY - NOTICE;
    assert_eq!(builds(&policy, BUILD, last_moment), [BUILD, OTHER].into());
    assert_eq!(builds(&policy, BUILD, last_moment + 1), [BUILD].into());
    assert_eq!(builds(&policy, OTHER, last_moment + 1), [BUILD, OTHER].into());

    (1..=2).for_each(|number| policy.accept("tor", Measurement([number; 32])));
    assert_eq!(builds(&policy, BUILD, NOW).len(), 4);
    policy.accept("tor", Measurement([3; 32]));
    assert_eq!(builds(&policy, BUILD, NOW), [BUILD].into());
}

#[test]
fn only_a_private_networks_options_have_no_digest() {
    let digest = |lines: &[&str]| {
        KeyLabel::digest_of(&lines.iter().map(ToString::to_string).collect::<Vec<_>>())
    };
    assert_eq!(digest(&["A 1", "EnableRemoteAttest 1"]), None);
    let lists = [&[][..], &[""], &["A 1", "B"], &["A 1B"], &["EnableRemoteAttest 0"]];
    let digests: std::collections::BTreeSet<_> = lists.into_iter().filter_map(digest).collect();
    assert_eq!(digests.len(), lists.len());
}

#[test]
fn a_key_that_a_withdrawn_build_can_hold_is_refused() {
    let mut world = sharing();
    assert!(world.verdict().is_ok());
    world.now = NOW + 3 * DAY + 1;
    assert_refused(world.verdict(), Check::Measurement, &format!("{OTHER} can hold"));

    world.now = NOW;
    world.policy.programs.get_mut("tor").unwrap().pop();
    world.policy.allow_imported = true;
    assert_refused(world.verdict(), Check::Measurement, &format!("{OTHER} can hold"));
    world.expect.purpose = Purpose::Link;
    assert!(world.verdict().is_ok());
}

#[test]
fn a_verifier_whose_policy_is_older_than_the_label_takes_the_signers_word() {
    let mut world = sharing();
    world.policy.programs.get_mut("tor").unwrap().pop();
    world.policy.version -= 1;
    assert!(world.verdict().is_ok());
}
