//! Any sequence of operations leaves each engine with the same contents as a plain map.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::sample::select;
use tunic_pir_plugin::{
    BLOCK_LEN, Kernel, Key, MAX_DESCRIPTOR_LEN, Store, Tuning, Upload, decode_reply,
};

const SERVICES: u8 = 40;

#[derive(Clone, Debug)]
enum Operation {
    Upload { service: u8, revision: u64, lifetime: u32, len: usize },
    Lookup(Vec<u8>),
    Expire { after: u64 },
    Cap { blocks: usize },
    Maintain,
}

fn operation() -> impl Strategy<Value = Operation> {
    let around = |len: usize| len - 1..=len + 1;
    let len = prop_oneof![
        1 => 0..3usize,
        1 => around(13_333),
        1 => around(BLOCK_LEN - 4),
        1 => around(2 * BLOCK_LEN - 4),
        1 => around(MAX_DESCRIPTOR_LEN),
        4 => 1..MAX_DESCRIPTOR_LEN,
    ];
    prop_oneof![
        30 => (0..SERVICES, 0..6u64, 1..40u32, len).prop_map(|(service, revision, lifetime, len)| {
            Operation::Upload { service, revision, lifetime, len }
        }),
        8 => prop::collection::vec(0..SERVICES, 0..4).prop_map(Operation::Lookup),
        2 => (0..10u64).prop_map(|after| Operation::Expire { after }),
        1 => (0..120usize).prop_map(|blocks| Operation::Cap { blocks }),
        8 => Just(Operation::Maintain),
    ]
}

/// Keys that differ in one byte, and one of all zeros.
fn key(service: u8) -> Key {
    let mut key = [0; 32];
    key[usize::from(service % 32)] = service;
    key
}

struct Held {
    revision: u64,
    expires: u64,
    turn: usize,
    reserved: bool,
    descriptor: Vec<u8>,
}

fn blocks(descriptor: &[u8]) -> usize {
    (4 + descriptor.len()).div_ceil(BLOCK_LEN)
}

#[derive(Default)]
struct Model(HashMap<u8, Held>);

impl Model {
    fn blocks(&self) -> usize {
        self.0.values().map(|held| blocks(&held.descriptor)).sum()
    }

    /// Returns how many descriptors went.
    fn shrink_to(&mut self, limit: usize) -> usize {
        let before = self.0.len();
        while self.blocks() > limit {
            let order = |held: &Held| (held.descriptor.len() >= 13_333, held.reserved, held.turn);
            let first = self.0.values().map(order).min();
            self.0.retain(|_, held| Some(order(held)) != first);
        }
        before - self.0.len()
    }

    fn upload(&mut self, service: u8, mut new: Held, cap: usize) -> Option<usize> {
        let (len, needed) = (new.descriptor.len(), blocks(&new.descriptor));
        match self.0.get(&service) {
            _ if len == 0 || len > 50_000 || needed > cap => None,
            Some(old) if old.revision >= new.revision => None,
            _ => {
                self.0.remove(&service);
                let evicted = self.shrink_to(cap - needed);
                let reserved = self.0.values().filter(|held| held.reserved);
                let reserved: usize = reserved.map(|held| blocks(&held.descriptor)).sum();
                new.reserved = len >= 13_333 && reserved + needed <= cap / 2;
                self.0.insert(service, new);
                Some(evicted)
            }
        }
    }

    fn check(&self, store: &Store, services: &[u8]) {
        let replies = store.lookup(&services.iter().copied().map(key).collect::<Vec<_>>());
        assert_eq!(replies.len(), services.len());
        for (service, reply) in services.iter().zip(replies) {
            let expected = self.0.get(service).map(|held| &held.descriptor[..]);
            let private = decode_reply(reply.as_bytes());
            assert!(private == Some(expected.unwrap_or_default()), "private reply for {service}");
            assert!(reply.reveal() == expected, "plain reply for {service}");
        }
    }
}

/// What the store charges for a block.
fn unit(tuning: Tuning) -> usize {
    let store = Store::new(tuning, usize::MAX);
    let upload = Upload { key: key(0), revision: 0, lifetime: 1, descriptor: b"x" };
    assert_eq!(store.insert(upload, 0), Some(0));
    store.usage().bytes
}

fn compare(tuning: Tuning, operations: Vec<Operation>) {
    let (unit, mut cap, mut now) = (unit(tuning), 100, 1_700_000_000);
    let (store, mut model) = (Store::new(tuning, cap * unit), Model::default());
    for (turn, operation) in operations.into_iter().enumerate() {
        match operation {
            Operation::Upload { service, revision, lifetime, len } => {
                let descriptor: Vec<u8> = (0..len).map(|at| (at + at / 251 + turn) as u8).collect();
                let upload =
                    Upload { key: key(service), revision, lifetime, descriptor: &descriptor };
                let outcome = store.insert(upload, now);
                let expires = now + u64::from(lifetime);
                let new = Held { revision, expires, turn, reserved: false, descriptor };
                assert_eq!(outcome, model.upload(service, new, cap));
            }
            Operation::Lookup(services) => model.check(&store, &services),
            Operation::Expire { after } => {
                now += after;
                model.0.retain(|_, held| held.expires > now);
                store.trim(cap * unit, now);
            }
            Operation::Cap { blocks } => {
                cap = blocks;
                model.shrink_to(cap);
                store.trim(cap * unit, now);
            }
            Operation::Maintain => store.maintain(),
        }
        let usage = store.usage();
        assert_eq!((usage.descriptors, usage.bytes), (model.0.len(), model.blocks() * unit));
    }
    // These are more than one batch.
    model.check(&store, &Vec::from_iter(0..SERVICES));
}

fn operations() -> impl Strategy<Value = Vec<Operation>> {
    prop::collection::vec(operation(), 0..200)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_scan(kernel in select(Kernel::available()), operations in operations()) {
        compare(Tuning { kernel, oram_from: usize::MAX, ..Tuning::default() }, operations);
    }

    #[test]
    fn the_oram(kernel in select(Kernel::available()), operations in operations()) {
        compare(Tuning { kernel, oram_from: 1, ..Tuning::default() }, operations);
    }

    #[test]
    fn a_store_that_changes_engines(from in 2..20usize, operations in operations()) {
        compare(Tuning { oram_from: from, ..Tuning::default() }, operations);
    }

    #[test]
    fn an_oram_whose_stash_is_too_small(stash in 0..=4usize, operations in operations()) {
        compare(Tuning { stash, oram_from: 1, ..Tuning::default() }, operations);
    }
}
