//! Which connections have work, now or later. A connection is in each collection at most once.

use std::collections::{BTreeSet, VecDeque};

use smoltcp::time::{Duration, Instant};

/// How much too early a timer may ring.
const SLACK: Duration = Duration::from_millis(100);

/// A connection's place in the stack's table. A later connection may get the same.
pub type Slot = usize;

fn entry<T: Clone + Default>(table: &mut Vec<T>, slot: Slot) -> &mut T {
    if table.len() <= slot {
        table.resize(slot + 1, T::default());
    }
    &mut table[slot]
}

/// Slots that take turns. One may have been vacated or filled again since it was added.
#[derive(Default)]
pub struct WorkList {
    queue: VecDeque<Slot>,
    is_listed: Vec<bool>,
}

impl WorkList {
    pub fn add(&mut self, slot: Slot) {
        if !std::mem::replace(entry(&mut self.is_listed, slot), true) {
            self.queue.push_back(slot);
        }
    }

    pub fn pop(&mut self) -> Option<Slot> {
        self.queue.pop_front().inspect(|slot| self.is_listed[*slot] = false)
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}

/// Nearly every packet postpones a timer a little. That costs nothing here: the timer rings at its
/// old time, and its connection then sets it again.
#[derive(Default)]
pub struct Timers {
    order: BTreeSet<(Instant, Slot)>,
    times: Vec<Option<Instant>>,
}

impl Timers {
    /// Makes the slot's timer ring at `time` or a little before.
    pub fn ring_by(&mut self, slot: Slot, time: Instant) {
        if entry(&mut self.times, slot).is_none_or(|old| time < old || time > old + SLACK) {
            self.cancel(slot);
            self.times[slot] = Some(time);
            self.order.insert((time, slot));
        }
    }

    pub fn cancel(&mut self, slot: Slot) {
        if let Some(time) = entry(&mut self.times, slot).take() {
            self.order.remove(&(time, slot));
        }
    }

    pub fn first(&self) -> Option<Instant> {
        self.order.first().map(|(time, _)| *time)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Slot> {
        let &(_, slot) = self.order.first().filter(|(time, _)| *time <= now)?;
        self.cancel(slot);
        Some(slot)
    }
}
