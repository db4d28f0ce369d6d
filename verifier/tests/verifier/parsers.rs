//! Seeded property tests for what the commands read.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tunic_attest::policy::{Bandwidth, Release};
use tunic_attest::*;
use tunic_sample::*;
use tunic_signing::Drafting;
use tunic_verifier::check_quote;
use tunic_verifier::policy::draft;
use tunic_verifier::tor::link::ask;

use crate::descriptors::report;
use crate::fixtures::*;

static NETWORK: LazyLock<Network> = LazyLock::new(Network::new);
static RELAY: LazyLock<Relay> = LazyLock::new(|| NETWORK.relay());

fn flip(mut bytes: Vec<u8>, at: Index, mask: u8) -> Vec<u8> {
    *at.get_mut(&mut bytes) ^= mask;
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(300)
    })]

    #[test]
    fn no_change_to_the_signed_part_of_a_descriptor_passes(at: Index, mask in 1..=255_u8) {
        let text = RELAY.descriptor("a");
        let (signed, rest) = text.split_at(text.find("-----BEGIN SIGNATURE").unwrap());
        let file = [flip(signed.into(), at, mask), rest.into()].concat();
        prop_assert!(!report(&NETWORK.question(), file).is_ok_and(|report| report.ok));
    }

    #[test]
    fn no_change_to_a_handshake_authenticates_other_keys(at: Index, mask in 1..=255_u8) {
        let greeting = flip(greeting(&RELAY.link_certs(Hex([5; 32]))), at, mask);
        let cells = [greeting, RELAY.evidence_cell()].concat();
        if let Ok(answer) = ask(&mut Recording(&cells), Hex([5; 32]), NOW) {
            prop_assert_eq!(answer.ed25519_identity, RELAY.keys.ed25519_identity);
            prop_assert_eq!(answer.signing_key, RELAY.keys.signing_key);
        }
    }

    #[test]
    fn no_change_to_the_signed_part_of_intels_quote_passes(at: Index, mask in 1..=255_u8) {
        let check = |quote: &[u8]| {
            check_quote(quote, SAMPLE_COLLATERAL, &SAMPLE_MEASUREMENT, &[SAMPLE_STATUS], SAMPLE_TIME)
        };
        static INTACT: std::sync::Once = std::sync::Once::new();
        INTACT.call_once(|| assert!(check(SAMPLE_QUOTE).is_ok()));
        let (signed, certificates) = SAMPLE_QUOTE.split_at(1052);
        prop_assert!(check(&[flip(signed.into(), at, mask), certificates.into()].concat()).is_err());
    }

    #[test]
    fn a_draft_keeps_every_term(
        program in "[a-z0-9._-]{1,8}",
        note in "\\PC*",
        option in "\\PC*x",
        until in proptest::option::of(NOW..2 * NOW),
        cap in proptest::option::of(1..100_u32),
        fmspc: [u8; 6],
        simulated: bool,
    ) {
        let mut policy = Policy::new(7, NOW, NOW + 1);
        policy.programs.insert(program, vec![Release { measurement: BUILD, until, note }]);
        policy.tor_options.push(option);
        policy.tcb_statuses.push(TcbStatus::ConfigurationNeeded);
        (policy.out_of_date_until, policy.max_relays_per_cpu) = (until, cap);
        (policy.min_tcb_evaluation, policy.allow_imported) = (17, simulated);
        policy.bandwidth = cap.map(|floor_kb| Bandwidth { percent_of_peak: 110, floor_kb });
        let gateways = cap.map(|n| TunnelKey([n as u8; 32])).into_iter().collect();
        let tunnel = policy::TunnelTerms { roles: vec![Role::Relay, Role::Web], gateways };
        policy.tunnel = until.map(|_| tunnel);
        policy.min_birth.policy_version = 3;
        policy.min_birth.cpu_svn.insert(Hex(fmspc), Hex([1; 16]));
        if simulated {
            policy.set_simulated_root(fmspc.into());
        }
        prop_assert_eq!(draft::parse(draft::render(&policy).as_bytes(), NOW).unwrap(), policy);
    }
}
