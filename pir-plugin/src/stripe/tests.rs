use super::*;
use crate::BLOCK_LEN;
use crate::oram::Spoilt;

fn oram_from(blocks: usize) -> Tuning {
    Tuning { oram_from: blocks, ..Tuning::default() }
}

fn key(number: usize) -> Key {
    let mut key = [0; 32];
    key[..8].copy_from_slice(&number.to_le_bytes());
    key
}

fn block(number: usize) -> Block {
    Block(std::array::from_fn(|at| (at + at / 251 + number * 7) as u8))
}

fn settle(stripe: &mut Stripe) {
    while !stripe.is_settled() {
        stripe.step();
    }
}

fn filled(tuning: Tuning, blocks: usize) -> Stripe {
    let mut stripe = Stripe::new(tuning);
    (0..blocks).for_each(|number| stripe.insert(key(number), Arc::new(block(number))));
    stripe
}

/// Reads every block in one batch, and one that is not there.
fn assert_holds(stripe: &mut Stripe, blocks: usize) {
    let read = stripe.read(&(0..=blocks).map(key).collect::<Vec<_>>());
    assert!(read.into_iter().eq((0..blocks).map(block).chain([Block::ZERO])));
}

#[test]
fn every_kernel_runs_both_engines() {
    for kernel in Kernel::available() {
        let mut stripe = filled(Tuning { kernel, ..oram_from(1) }, 43);
        assert_holds(&mut stripe, 43);
        settle(&mut stripe);
        assert_eq!(stripe.scan.len(), 0);
        assert_holds(&mut stripe, 43);
        assert_holds(&mut stripe, 43);
    }
}

#[test]
fn the_engine_follows_the_size() {
    let mut stripe = filled(oram_from(20), 19);
    assert!(stripe.is_settled() && stripe.oram.is_none());

    stripe.insert(key(19), Arc::new(block(19)));
    settle(&mut stripe);
    assert_eq!(stripe.scan.len(), 0);

    (15..20).for_each(|number| stripe.remove(&key(number)));
    assert!(stripe.is_settled() && stripe.oram.is_some());
    stripe.remove(&key(14));
    settle(&mut stripe);
    assert!(stripe.oram.is_none());
    assert_holds(&mut stripe, 14);
}

#[test]
fn memory_stays_within_the_charge_as_a_stripe_grows_and_shrinks() {
    let tuning = oram_from(1);
    let mut stripe = Stripe::new(tuning);
    let check = |stripe: &mut Stripe| {
        settle(stripe);
        let tree = stripe.oram.as_ref().map_or(0, |oram| oram.slots() - STASH);
        let (in_scan, in_oram) = stripe.lens();
        assert!((in_scan + in_oram + tree) * BLOCK_LEN <= (in_scan + in_oram) * BYTES_PER_BLOCK);
    };
    for number in 0..170 {
        stripe.insert(key(number), Arc::new(block(number)));
        check(&mut stripe);
    }
    for number in 0..170 {
        stripe.remove(&key(number));
        check(&mut stripe);
    }
    assert!(stripe.oram.is_none());
}

/// An ORAM with far more blocks than its tree should have, and no slot to spare.
fn overloaded(blocks: usize) -> Oram {
    let mut oram = Oram::new(Kernel::best(), 4);
    for number in 0..blocks {
        oram.insert(key(number), Arc::new(block(number))).unwrap();
    }
    oram
}

#[test]
fn an_overflow_in_an_insertion_is_reported_and_loses_nothing() {
    let mut oram = overloaded(8);
    assert_eq!(oram.insert(key(8), Arc::new(block(8))), Err(Spoilt));
    assert!(oram.into_rows().map(|(_, block)| (*block).clone()).eq((0..9).map(block)));
}

#[test]
fn a_full_stash_overflows_in_a_miss_as_in_a_hit() {
    let mut out = Block::ZERO;
    assert_eq!(overloaded(8).read(&key(99), &mut out), Err(Spoilt));
}

#[test]
fn after_an_overflow_in_a_lookup_the_scan_answers_and_a_new_oram_is_built() {
    let mut stripe = Stripe::new(oram_from(1));
    stripe.oram = Some(overloaded(8));
    assert_holds(&mut stripe, 8);
    assert!(stripe.oram.is_none());

    settle(&mut stripe);
    assert_eq!(stripe.scan.len(), 0);
    assert_holds(&mut stripe, 8);
}
