//! Lookups whose keys are marked secret, to be run under valgrind. The store marks its leaves.

use std::hint::black_box;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tunic_pir_plugin::oram::{BUCKET, Oram, Spoilt};
use tunic_pir_plugin::secret::{classify, declassify};
use tunic_pir_plugin::{
    BLOCK_LEN, Block, Kernel, Key, MAX_DESCRIPTOR_LEN, Store, Tuning, decode_reply, scan,
};
use tunic_pir_probes::{descriptor, kernel_name, key, settle, tuning, upload};

use crate::leaky::LeakyStore;

const SERVICES: usize = 23;
/// A descriptor of each number of blocks, and a missing one.
const ASKED: [usize; 5] = [20, 21, 22, 20, 999];

fn len(number: usize) -> usize {
    [14_200, 27_800, MAX_DESCRIPTOR_LEN][number % 3]
}

fn secret_keys() -> [Key; ASKED.len()] {
    let mut keys = ASKED.map(key);
    classify(&mut keys);
    keys
}

pub fn run(subject: &str, kernel: Kernel) -> Result<Value> {
    // A small stash runs the same code for fewer turns, which valgrind needs.
    let small = |engine| anyhow::Ok(Tuning { kernel, stash: 8, ..tuning(engine)? });
    let mut report = json!({ "subject": subject, "kernel": kernel_name(kernel) });
    match subject {
        "scan" => report["blocks"] = whole_life(small("scan")?, settle)?,
        "oram" => report["blocks"] = whole_life(small("oram")?, settle)?,
        // One step of maintenance leaves blocks in both engines.
        "both" => report["blocks"] = whole_life(small("oram")?, Store::maintain)?,
        "overflowing" => overflow_in_a_lookup(kernel)?,
        "leaky-branch" => {
            let store = LeakyStore::new(SERVICES);
            black_box(secret_keys().map(|key| store.find_by_branch(&key)));
        }
        "leaky-address" => {
            let store = LeakyStore::new(SERVICES);
            black_box(secret_keys().map(|key| store.find_by_address(&key)));
        }
        // The real store, and a caller who trims the padding. That this is caught also shows that
        // the marks reach the reply.
        "leaky-length" => {
            let store = Store::new(small("scan")?, usize::MAX);
            upload(&store, ASKED[0], 100, 1)?;
            for reply in store.lookup(&secret_keys()) {
                black_box(decode_reply(reply.as_bytes()));
            }
        }
        _ => bail!("there is no subject {subject}"),
    }
    Ok(report)
}

/// Reads from a root and a stash that are both full, and then scans, as a stripe does.
fn overflow_in_a_lookup(kernel: Kernel) -> Result<()> {
    let block = |number: usize| Block([number as u8 + 1; BLOCK_LEN]);
    let mut oram = Oram::new(kernel, BUCKET);
    for number in 0..2 * BUCKET {
        ensure!(oram.insert(key(number), Arc::new(block(number))).is_ok(), "it overflowed early");
    }

    let (mut keys, mut outs) = ([key(0)], [Block::ZERO]);
    classify(&mut keys);
    ensure!(oram.read(&keys[0], &mut outs[0]) == Err(Spoilt), "there was no overflow");
    scan::read(kernel, &oram.into_rows().collect(), &keys, &mut outs);
    declassify(&mut outs);
    ensure!(outs[0] == block(0), "the answer is wrong");
    Ok(())
}

/// Looks up between all the public operations, so that a secret which a lookup left behind would
/// show in the next of them. Returns the blocks that each batch found in the scan and in ORAMs.
fn whole_life(tuning: Tuning, maintain: fn(&Store)) -> Result<Value> {
    let store = Store::new(tuning, usize::MAX);
    let mut blocks = Vec::new();
    let mut look_up = || {
        maintain(&store);
        let (in_scan, in_oram): (Vec<_>, Vec<_>) = store.blocks_by_engine().into_iter().unzip();
        blocks.push([in_scan, in_oram].map(|stripes| stripes.iter().sum::<usize>()));
        for (number, reply) in ASKED.into_iter().zip(store.lookup(&secret_keys())) {
            black_box(reply.reveal());
            // Only the check of the answer comes after this.
            let mut bytes = reply.as_bytes().to_vec();
            declassify(&mut bytes[..]);
            let expected = (number < SERVICES).then(|| descriptor(number, len(number)));
            ensure!(
                decode_reply(&bytes) == Some(&expected.unwrap_or_default()),
                "the answer is wrong"
            );
        }
        Ok(())
    };

    // The second batch of uploads makes the trees grow.
    for numbers in [SERVICES - 6..SERVICES, 0..SERVICES - 6] {
        numbers.into_iter().try_for_each(|number| upload(&store, number, len(number), 1))?;
        look_up()?;
    }
    (SERVICES - 6..SERVICES).try_for_each(|number| upload(&store, number, len(number), 2))?;
    look_up()?;
    store.trim(store.usage().bytes - 1, 0);
    ensure!(store.usage().descriptors == SERVICES - 1, "nothing was evicted");
    look_up()?;
    // Most descriptors expire, so the trees are rebuilt.
    store.trim(usize::MAX, 18);
    ensure!(store.usage().descriptors < SERVICES - 1, "nothing expired");
    look_up()?;
    Ok(json!(blocks))
}
