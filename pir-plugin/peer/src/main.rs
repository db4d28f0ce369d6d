// SPDX-License-Identifier: GPL-3.0-only

//! Usage: tunic-pir-peer RECORDS
//!
//! Reads records of 16 KiB from mc-oblivious-ram's Circuit ORAM, as `tests/bench/pir.py` orders.
//! The verbs `z2` and `z4` are its two bucket sizes. It reads by index, which spares it the search
//! for a key, and has the small stash of its own tests.

use std::error::Error;
use std::hint::black_box;

use aligned_cmov::A64Bytes;
use aligned_cmov::typenum::{U2, U4, U1024, U16384};
use mc_oblivious_ram::{
    CircuitORAM4096Z4Creator, CircuitOramDeterministicEvictorCreator as Evictor, PathORAM,
    U32PositionMapCreator,
};
use mc_oblivious_traits::{HeapORAMStorageCreator as Heap, ORAM, rng_maker};
use rand_chacha::ChaCha20Rng as Rng;
use rand_chacha::rand_core::SeedableRng;

type Positions = U32PositionMapCreator<U1024, Rng, CircuitORAM4096Z4Creator<Rng, Heap>>;

const STASH: usize = 16;
/// As in the library's own Circuit ORAM creators, which stop at records of 2 KiB.
const EXTRA_EVICTIONS: usize = 2;
/// An ORAM does the same work whatever it holds, and filling this one would take minutes. Its
/// whole tree is allocated and written when it is made.
const WRITTEN: u64 = 64;

/// Returns a function that makes so many reads, and checks them.
fn reader(mut oram: impl ORAM<U16384>) -> impl FnMut(u64) {
    for index in 0..WRITTEN {
        let mut record = A64Bytes::<U16384>::default();
        record.fill(index as u8 + 1);
        oram.write(index, &record);
    }
    move |count| {
        for index in (0..WRITTEN).cycle().take(count as usize) {
            assert_eq!(black_box(oram.read(index))[16_383], index as u8 + 1);
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let records: u64 = std::env::args().nth(1).ok_or("usage: tunic-pir-peer RECORDS")?.parse()?;
    let size = records.next_power_of_two();
    let mut rngs = rng_maker(Rng::seed_from_u64(records));
    let evictor = || Evictor::new(EXTRA_EVICTIONS);
    let mut z2 = reader(PathORAM::<U16384, U2, _, _, _>::new::<Positions, Heap, _, _>(
        size,
        STASH,
        &mut rngs,
        evictor(),
    ));
    let mut z4 = reader(PathORAM::<U16384, U4, _, _, _>::new::<Positions, Heap, _, _>(
        size,
        STASH,
        &mut rngs,
        evictor(),
    ));

    println!("{{}}");
    for order in std::io::stdin().lines() {
        match order?.split_once(' ') {
            Some(("z2", count)) => z2(count.parse()?),
            Some(("z4", count)) => z4(count.parse()?),
            _ => return Err("an order is `z2 COUNT` or `z4 COUNT`".into()),
        }
        println!("{{}}");
    }
    Ok(())
}
