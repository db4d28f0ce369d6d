//! Replies, eviction and threads, as tor meets them.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tunic_pir_plugin::{REPLY_LEN, Store, Tuning, Upload, decode_reply};

fn upload(service: u8, revision: u64, descriptor: &[u8]) -> Upload<'_> {
    Upload { key: [service; 32], revision, lifetime: 10_800, descriptor }
}

#[test]
fn a_reply_is_a_length_a_descriptor_and_zeros() {
    let store = Store::new(Tuning::default(), usize::MAX);
    store.insert(upload(1, 1, &[b'x'; 50_000]), 0).unwrap();
    store.insert(upload(1, 2, b"short"), 0).unwrap();

    let replies = store.lookup(&[[1; 32], [2; 32]]);
    assert_eq!(replies[0].as_bytes(), [b"\0\0\0\x05short", &[0; 49_995][..]].concat());
    assert_eq!(replies[1].as_bytes(), [0; 50_004]);
}

#[test]
fn a_client_refuses_a_malformed_reply() {
    for len in [0, 3, REPLY_LEN - 1, REPLY_LEN + 1] {
        assert_eq!(decode_reply(&vec![0; len]), None);
    }
    let mut reply = vec![0; REPLY_LEN];
    assert_eq!(decode_reply(&reply), Some(&[][..]));
    reply[..4].copy_from_slice(&50_001u32.to_be_bytes());
    assert_eq!(decode_reply(&reply), None);
    reply[..6].copy_from_slice(b"\0\0\0\x01ab");
    assert_eq!(decode_reply(&reply), None);
}

#[test]
fn popularity_does_not_save_a_descriptor_from_eviction() {
    let store = Store::new(Tuning { oram_from: 1, ..Tuning::default() }, usize::MAX);
    store.insert(upload(1, 1, b"popular"), 0).unwrap();
    store.insert(upload(2, 1, b"unread"), 0).unwrap();
    store.trim(store.usage().bytes, 0);
    store.maintain();
    store.lookup(&[[1; 32]; 50]);

    assert_eq!(store.insert(upload(3, 1, b"new"), 0), Some(1));
    let replies = store.lookup(&[[1; 32], [2; 32]]);
    assert_eq!((replies[0].reveal(), replies[1].reveal()), (None, Some(&b"unread"[..])));
}

const PADDED: &[u8] = &[b'x'; 14_200];

/// A store that has services 0 to 9, and no room for more.
fn full_store() -> Store {
    let store = Store::new(Tuning::default(), usize::MAX);
    assert_eq!(store.insert(upload(0, 1, PADDED), 0), Some(0));
    store.trim(10 * store.usage().bytes, 0);
    (1..10).for_each(|service| assert_eq!(store.insert(upload(service, 1, PADDED), 0), Some(0)));
    store
}

fn held(store: &Store) -> Vec<u8> {
    (0..=u8::MAX).filter(|&service| store.lookup(&[[service; 32]])[0].reveal().is_some()).collect()
}

#[test]
fn a_flood_of_short_descriptors_evicts_only_itself_and_one_other() {
    let store = full_store();
    (100..=255).for_each(|service| assert_eq!(store.insert(upload(service, 1, b"x"), 0), Some(1)));
    assert_eq!(held(&store), [0, 1, 2, 3, 4, 6, 7, 8, 9, 255]);
}

#[test]
fn a_flood_spares_the_early_keys_and_does_not_shut_out_later_ones() {
    let store = full_store();
    for service in 100..=255 {
        store.insert(upload(service, 1, PADDED), 0).unwrap();
        store.insert(upload(0, service.into(), PADDED), 0).unwrap();
    }
    assert_eq!(held(&store), [0, 1, 2, 3, 4, 251, 252, 253, 254, 255]);
}

#[test]
fn lookups_beside_uploads_see_whole_descriptors_and_no_stale_one() {
    const LAST: u64 = 200;
    // The length changes with the revision, and with it the number of blocks.
    let descriptor =
        |revision: u64| vec![revision as u8; [100, 20_000, 50_000][revision as usize % 3]];
    let (store, stored, seen) = (
        Store::new(Tuning { oram_from: 1, ..Tuning::default() }, usize::MAX),
        AtomicU64::new(0),
        AtomicU64::new(0),
    );
    store.insert(upload(0, 0, &descriptor(0)), 0).unwrap();

    std::thread::scope(|scope| {
        let worker = || {
            while seen.load(SeqCst) < LAST {
                let at_least = stored.load(SeqCst);
                let reply = store.lookup(&[[0; 32]]).remove(0);
                let found = reply.reveal().unwrap();
                let revision = u64::from(found[0]);
                assert!(revision >= at_least && found == descriptor(revision));
                seen.fetch_max(revision, SeqCst);
                store.maintain();
            }
        };
        let workers = [scope.spawn(worker), scope.spawn(worker)];
        for revision in 1..=LAST {
            store.insert(upload(revision as u8, 1, b"makes the tree grow"), 0).unwrap();
            store.insert(upload(0, revision, &descriptor(revision)), 0).unwrap();
            stored.store(revision, SeqCst);
            while seen.load(SeqCst) + 3 < revision && !workers.iter().all(|w| w.is_finished()) {
                std::thread::yield_now();
            }
        }
    });
}
