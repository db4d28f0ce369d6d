//! The leaves that the host sees, under workloads that are anything but uniform.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tunic_pir_plugin::oram::{Oram, STASH};
use tunic_pir_plugin::{Block, Kernel};
use tunic_pir_probes::key;

use crate::leaky::LeakyStore;

const SERVICES: usize = 64;
const SPOILT: &str = "the stash overflowed, or there is no randomness";

enum Event {
    Lookup(usize),
    Upload(usize),
}

pub fn run(subject: &str, workload: &str, count: usize) -> Result<Value> {
    let event: fn(usize) -> Event = match workload {
        // Half of the lookups are for one service, a quarter for the next, and so on.
        "skewed" => |turn| Event::Lookup((turn + 1).trailing_zeros() as usize),
        "missing" => |_| Event::Lookup(SERVICES),
        // The host uploads a descriptor again, to see whether it was the one just asked for.
        "replacing" => |turn| if turn % 2 == 0 { Event::Lookup(0) } else { Event::Upload(0) },
        _ => bail!("there is no workload {workload}"),
    };

    let block = Arc::new(Block::ZERO);
    let mut oram = Oram::new(Kernel::best(), STASH);
    for number in 0..SERVICES {
        while oram.is_full() {
            oram.grow();
        }
        oram.insert(key(number), block.clone()).ok().context(SPOILT)?;
    }

    let (leaves, mut out) = (oram.leaves(), Block::ZERO);
    let show = |event| match (subject, event) {
        ("oram", Event::Lookup(number)) => oram.read(&key(number), &mut out).ok().context(SPOILT),
        ("oram", Event::Upload(number)) => {
            let shown = oram.remove(&key(number)).context("a block is lost")?;
            oram.insert(key(number), block.clone()).ok().context(SPOILT)?;
            Ok(shown)
        }
        ("leaky", Event::Lookup(number) | Event::Upload(number)) => {
            Ok(LeakyStore::fixed_leaf(&key(number), leaves))
        }
        _ => bail!("there is no subject {subject}"),
    };
    let shown = (0..count).map(event).map(show).collect::<Result<Vec<u32>>>()?;
    Ok(json!({ "leaves": leaves, "shown": shown }))
}
