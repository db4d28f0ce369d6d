use proptest::prelude::*;
use tunic_trusted_path::operation::Reading;
use tunic_trusted_path::roughtime::Answer;
use tunic_trusted_path::timeline::Anchor;
use tunic_trusted_path::{PathFault, SECOND};

const BOOT: u64 = 1_800_000_000;

fn at(seconds: u64) -> Reading {
    Reading { elapsed: seconds * SECOND, rtc_at_boot: BOOT, ..Reading::default() }
}

/// From a prompt answer, `elapsed` seconds after boot, by a server that is `ahead`.
fn anchor(elapsed: u64, ahead: i64) -> Anchor {
    let answer = Answer { midpoint: (BOOT + elapsed).saturating_add_signed(ahead), radius: 3 };
    Anchor::from_roughtime(answer, &at(elapsed), &at(elapsed), 10).unwrap()
}

#[test]
fn a_renewal_moves_the_time_no_more_than_it_must() {
    let (first, now) = (anchor(0, 0), at(3600));
    let renewed = |ahead| anchor(3600, ahead).succeeding(&first).map(|it| it.time(&now));
    assert_eq!(renewed(2), Ok(first.time(&now)));
    assert_eq!(renewed(-5), Ok((BOOT + 3599) * SECOND));
    // The two ranges are 7 s wide, and an hour's drift is 1.8 s.
    assert!(renewed(8).is_ok() && renewed(-8).is_ok());
    assert_eq!(
        [renewed(9), renewed(-9)],
        [Err(PathFault::Contradiction), Err(PathFault::Contradiction)]
    );
}

#[test]
fn nothing_holds_across_a_break() {
    let (answer, broken) = (Answer { midpoint: BOOT, radius: 3 }, Reading { breaks: 1, ..at(900) });
    assert!(!anchor(0, 0).holds_at(&broken));
    assert!(matches!(
        Anchor::from_roughtime(answer, &at(900), &broken, 10),
        Err(PathFault::Roughtime(_))
    ));
    let after = Anchor::from_roughtime(answer, &broken, &broken, 10).unwrap();
    assert_eq!(after.succeeding(&anchor(0, 0)).unwrap().time(&broken) / SECOND, BOOT);
}

#[test]
fn the_rtc_is_held_against_the_answer_and_an_empty_one_anchors_nothing() {
    assert!(!anchor(100, 30).belies_rtc() && anchor(100, 90).belies_rtc());
    assert_eq!(Anchor::from_rtc(&at(5), BOOT).unwrap().time(&at(9)), (BOOT + 9) * SECOND);
    let empty = Reading { rtc_at_boot: 0, ..at(5) };
    assert_eq!(Anchor::from_rtc(&empty, 0), Err(PathFault::Rtc("it held no date at boot")));
}

proptest! {
    #[test]
    fn whatever_the_delays_the_truth_is_within_the_uncertainty(
        out in 0..30 * SECOND,
        back in 0..30 * SECOND,
        server_error in 0..=6 * SECOND,
        ppm in 0..=1000u64,
    ) {
        let midpoint = ((BOOT - 3) * SECOND + out + server_error) / SECOND;
        let after = Reading { elapsed: out + back, ..at(0) };
        match Anchor::from_roughtime(Answer { midpoint, radius: 3 }, &at(0), &after, 10) {
            Ok(anchor) => {
                let later = Reading { elapsed: after.elapsed + 1000 * SECOND, ..after };
                let truth = BOOT * SECOND + later.elapsed + ppm * 1_000_000 - 500_000_000;
                prop_assert!(out + back <= 13 * SECOND + 1);
                prop_assert!(Some(anchor.time(&later).abs_diff(truth)) <= anchor.uncertainty(&later));
            }
            Err(_) => prop_assert!(out + back > 13 * SECOND),
        }
    }

    #[test]
    fn no_answer_overflows(midpoint: u64, radius: u32, before: u64, after: u64) {
        let [before, after] = [before, after].map(|elapsed| Reading { elapsed, ..at(0) });
        for (radius, before) in [(radius, before), (0, after)] {
            let anchor = Anchor::from_roughtime(Answer { midpoint, radius }, &before, &after, 600);
            prop_assert!(anchor.is_err() || anchor.unwrap().time(&after) <= i64::MAX as u64);
        }
    }
}
