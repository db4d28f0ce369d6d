use proptest::prelude::*;
use tunic_trusted_path::SECOND;
use tunic_trusted_path::interpolation::{Interpolation, MOST_READS, WINDOW};

const TIME: u64 = 1_800_000_000 * SECOND;

#[test]
fn an_honest_counter_is_followed_until_the_reading_is_old() {
    let mut clock = Interpolation::default();
    assert_eq!(clock.read(0), None);
    clock.restart(TIME, 100, 150);
    assert_eq!(clock.read(1150), Some(TIME + 1000));
    assert_eq!(clock.read(100 + WINDOW), None);
    assert_eq!(clock.read(1150), None, "a counter that goes back revives nothing");
}

#[test]
fn a_stopped_counter_cannot_stretch_a_reading() {
    let mut clock = Interpolation::default();
    clock.restart(TIME, 5, 5);
    assert_eq!(std::iter::from_fn(|| clock.read(5)).count(), MOST_READS as usize);
}

proptest! {
    #[test]
    fn no_counter_takes_the_time_back_or_far_ahead(
        base: u64,
        steps in prop::collection::vec((0..SECOND, 0..3 * WINDOW, 0..3 * WINDOW), 1..200),
    ) {
        let (mut clock, mut truth, mut last) = (Interpolation::default(), TIME, 0);
        for (passed, first, second) in steps {
            truth += passed;
            let [first, second] = [first, second].map(|offset| base.wrapping_add(offset));
            let Some(time) = clock.read(first) else {
                clock.restart(truth, first, second);
                continue;
            };
            prop_assert!(last <= time && time < truth + WINDOW);
            last = time;
        }
    }
}
