use tunic_attest::policy::{ClockSource, ClockTerms, TimeServer, TrustedPath};
use tunic_attest::*;
use tunic_signing::Drafting;

use crate::world::{World, assert_refused};

fn terms(change: impl FnOnce(&mut ClockTerms)) -> Option<TrustedPath> {
    let server = TimeServer { address: "time.example:5319".into(), key: Ed25519Key([3; 32]) };
    let mut clock = ClockTerms { roughtime: vec![server], ..ClockTerms::default() };
    change(&mut clock);
    Some(TrustedPath {
        firmware: vec![Hex([1; 32])],
        tpm_keys: vec![Hex([2; 32])],
        owners: vec![],
        clock: Some(clock),
    })
}

#[test]
fn a_listed_role_must_claim_the_clock_for_every_purpose() {
    for purpose in [Purpose::Admission, Purpose::Link, Purpose::Transfer] {
        let mut world = World::new();
        world.expect.purpose = purpose;
        world.policy.trusted_path = terms(|clock| clock.roles = vec![Role::Authority]);
        assert!(world.verdict().is_ok());
        world.policy.trusted_path = terms(|_| {});
        assert_refused(world.verdict(), Check::Clock, "on its host's clock");
        world.claims.clock = Some(ClockSource::Roughtime);
        assert!(world.verdict().is_ok());
        world.claims.clock = Some(ClockSource::Rtc);
        assert_refused(world.verdict(), Check::Clock, "rests on the RTC");
        world.policy.trusted_path = terms(|clock| clock.allow_rtc = true);
        assert!(world.verdict().is_ok());
    }
}

#[test]
fn a_policy_without_the_terms_is_written_as_older_releases_read_it() {
    let json = serde_json::to_string(&World::new().policy).unwrap();
    assert!(!json.contains("trusted_path"));
    assert_eq!(serde_json::from_str::<Policy>(&json).unwrap().trusted_path, None);
}

#[test]
fn terms_that_no_node_could_keep_are_refused() {
    let validate =
        |trusted_path| tunic_signing::check_sense(&Policy { trusted_path, ..Policy::new(1, 1, 2) });
    let at = |address: &str| terms(|clock| clock.roughtime[0].address = address.into());
    for address in ["time.example:5319", "192.0.2.1:2002", "[2001:db8::1]:5319"] {
        assert_eq!(validate(at(address)), Ok(()));
    }
    for address in ["time.example", "time.example:0", ":5319", "2001:db8::1", "a\"b:1"] {
        assert_refused(validate(at(address)), Check::Policy, "must be HOST:PORT");
    }
    for (spoilt, words) in [
        (terms(|clock| clock.roughtime.clear()), "needs a Roughtime server"),
        (terms(|clock| clock.roles.clear()), "must name a role"),
        (terms(|clock| clock.max_error = 0), "max_error is 0"),
        (terms(|_| {}).map(|it| TrustedPath { tpm_keys: vec![], ..it }), "a TPM key"),
        (terms(|_| {}).map(|it| TrustedPath { firmware: vec![], ..it }), "needs a firmware"),
        (terms(|clock| clock.roughtime = vec![clock.roughtime[0].clone(); 9]), "at most 8"),
    ] {
        assert_refused(validate(spoilt), Check::Policy, words);
    }
}
