//! The whole store, used as tor uses it.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use tunic_pir_plugin::{Key, MAX_BATCH, REPLY_LEN, Store};
use tunic_pir_probes::{key, settle, tuning, upload};

/// The most lookups in a second that the paper's HSDir saw.
const PEAK_RATE: u32 = 213;
/// Lookups for each upload during the peak.
const LOOKUPS_PER_UPLOAD: usize = 20;

pub struct Bench {
    store: Store,
    keys: Vec<Key>,
    len: fn(usize) -> usize,
    turn: usize,
}

impl Bench {
    pub fn new(engine: &str, records: usize, sizes: &str) -> Result<Bench> {
        let len: fn(usize) -> usize = match sizes {
            "16k" => |_| 16 << 10,
            // The paper's three classes, each at its upper end.
            "mix" => |number| match number % 100 {
                0..81 => 16 << 10,
                81..88 => 32 << 10,
                _ => 48 << 10,
            },
            _ => bail!("there are no sizes {sizes}"),
        };
        let store = Store::new(tuning(engine)?, usize::MAX);
        (0..records).try_for_each(|number| upload(&store, number, len(number), 0))?;
        settle(&store);
        Ok(Bench { store, keys: (0..records).map(key).collect(), len, turn: 0 })
    }

    pub fn describe(&self) -> Value {
        json!({ "charged_bytes": self.store.usage().bytes, "reply_bytes": REPLY_LEN })
    }

    pub fn obey(&mut self, verb: &str, count: usize) -> Result<Value> {
        let turns = self.turn + 1..self.turn + 1 + count;
        self.turn += count;
        match verb {
            "lookup" => turns.into_iter().try_for_each(|turn| self.look_up(&[turn]))?,
            "upload" => {
                turns.into_iter().try_for_each(|turn| self.replace(turn))?;
                settle(&self.store);
            }
            "peak" => return self.peak(turns),
            _ => bail!("there is no verb {verb}"),
        }
        Ok(json!({}))
    }

    fn look_up(&self, turns: &[usize]) -> Result<()> {
        let keys: Vec<Key> = turns.iter().map(|turn| self.keys[turn % self.keys.len()]).collect();
        for (key, reply) in keys.iter().zip(self.store.lookup(&keys)) {
            ensure!(reply.reveal().is_some_and(|found| found.ends_with(key)), "a reply is wrong");
        }
        Ok(())
    }

    fn replace(&self, turn: usize) -> Result<()> {
        let number = turn % self.keys.len();
        upload(&self.store, number, (self.len)(number), turn as u64)
    }

    /// One thread uploads and queues lookups on a fixed schedule, and one worker answers them.
    /// A lookup's wait counts from when it was due.
    fn peak(&self, turns: std::ops::Range<usize>) -> Result<Value> {
        let (queue, queued) = mpsc::channel::<(usize, Instant)>();
        let start = Instant::now();
        let mut waits = thread::scope(|scope| {
            let worker = scope.spawn(move || {
                let mut waits = Vec::new();
                while let Ok(first) = queued.recv() {
                    let batch = std::iter::once(first).chain(queued.try_iter()).take(MAX_BATCH);
                    let (turns, dues): (Vec<_>, Vec<_>) = batch.unzip();
                    self.look_up(&turns)?;
                    waits.extend(dues.iter().map(Instant::elapsed));
                    if self.store.wants_maintenance() {
                        self.store.maintain();
                    }
                }
                anyhow::Ok(waits)
            });
            for (tick, turn) in (1..).zip(turns) {
                let due = start + Duration::from_secs(tick) / PEAK_RATE;
                thread::sleep(due.saturating_duration_since(Instant::now()));
                queue.send((turn, due))?;
                if turn % LOOKUPS_PER_UPLOAD == 0 {
                    self.replace(turn)?;
                }
            }
            drop(queue);
            worker.join().map_err(|_| anyhow!("the worker panicked"))?
        })?;
        ensure!(!waits.is_empty(), "there was no lookup");
        waits.sort();
        Ok(json!({
            "seconds": start.elapsed().as_secs_f64(),
            "answered": waits.len(),
            "p99_ms": waits[waits.len() * 99 / 100].as_secs_f64() * 1e3,
        }))
    }
}
