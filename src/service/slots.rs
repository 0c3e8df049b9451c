//! The records that a node keeps: those in which it has a holder or a waiter.
//!
//! A kept record is only a guess, which saves a read; every answer is confirmed by a compare.
//! It is also what the node writes back when the store forgets.

use std::collections::{BTreeSet, VecDeque};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::{
    lock::{Key, Memory, Micros, NodeId, Stamp},
    store::Stored,
};

#[derive(Default)]
pub struct Slot {
    /// The record as last seen. `None` guesses that there is none.
    pub known: Option<Stored>,
    /// `known` is from an epoch that has ended, and the clock has stepped by this much since.
    lost: Option<i64>,
    /// When to look at the record again, or 0.
    wake_at: Micros,
    /// How many of its holders this node answers for.
    pub leases: u32,
    /// A commit on it is in flight.
    pub busy: bool,
    /// It needs a look as soon as it is not busy.
    pub due: bool,
    /// How many compares have been lost in a row.
    pub losses: u8,
}

#[derive(Default)]
pub struct Slots {
    /// Its order does not depend on the hasher's seed, so a simulation replays exactly.
    slots: IndexMap<Key, Slot, RandomState>,
    timers: BTreeSet<(Micros, Key)>,
    due: VecDeque<Key>,
    /// Keys that need a look when there is time.
    pub backlog: VecDeque<Key>,
    /// What has yet to be written back.
    pub memories: IndexMap<Key, Vec<Memory>, RandomState>,
    /// How many slots are `lost`.
    lost: usize,
}

impl Slots {
    pub fn get(&self, key: &Key) -> Option<&Slot> {
        self.slots.get(key)
    }

    pub fn entry(&mut self, key: &Key) -> &mut Slot {
        self.slots.entry(key.clone()).or_default()
    }

    /// Notes that the store lacks every write after `intact`, and that its clock has stepped by `shift`.
    ///
    /// It only sets marks: with millions of leases, the first write-backs must still leave at once.
    pub fn lose_after(&mut self, intact: Stamp, shift: i64) {
        for memory in self.memories.values_mut().flatten() {
            if let Memory::Holder(holder) = memory {
                holder.shift(shift);
            }
        }
        for slot in self.slots.values_mut() {
            if slot.lost.is_some()
                || slot
                    .known
                    .as_ref()
                    .is_some_and(|known| known.stamp > intact)
            {
                self.lost += usize::from(slot.lost.is_none());
                *slot.lost.get_or_insert(0) += shift;
            }
        }
    }

    /// Turns the holders that `node` has in a lost record into memories. It comes before any use of `known`.
    pub fn recollect(&mut self, key: &Key, node: NodeId) {
        let Some(slot) = (self.lost > 0).then(|| self.slots.get_mut(key)).flatten() else {
            return;
        };
        let Some(shift) = slot.lost.take() else {
            return;
        };
        self.lost -= 1;
        let holders = slot
            .known
            .take()
            .into_iter()
            .flat_map(|known| known.decode())
            .flat_map(|record| record.holders);
        for mut holder in holders.filter(|holder| holder.writer == node) {
            holder.shift(shift);
            self.memories
                .entry(key.clone())
                .or_default()
                .push(Memory::Holder(holder));
        }
    }

    /// How many keys have yet to be written back.
    pub fn unrestored(&self) -> usize {
        self.lost + self.memories.len()
    }

    /// Asks for a look at every key when there is time: lost leases first, then the other memories.
    pub fn review_all(&mut self) {
        let keys = |lost: bool| {
            self.slots
                .iter()
                .filter(move |(_, slot)| slot.lost.is_some() == lost)
                .map(|(key, _)| key)
        };
        self.backlog = keys(true)
            .chain(self.memories.keys())
            .chain(keys(false))
            .cloned()
            .collect();
    }

    pub fn is_busy(&self, key: &Key) -> bool {
        self.get(key).is_some_and(|slot| slot.busy)
    }

    /// Asks for a look at `key`, at once or when its commit has landed.
    pub fn mark_due(&mut self, key: &Key) {
        let slot = self.entry(key);
        if !std::mem::replace(&mut slot.due, true) && !slot.busy {
            self.due.push_back(key.clone());
        }
    }

    /// The next key that was marked and has not had its look since.
    pub fn pop_due(&mut self) -> Option<Key> {
        let wanted = |key: &Key| {
            self.slots
                .get(key)
                .is_some_and(|slot| slot.due && !slot.busy)
        };
        std::iter::from_fn(|| self.due.pop_front()).find(wanted)
    }

    pub fn has_work(&self) -> bool {
        !self.due.is_empty() || !self.backlog.is_empty()
    }

    /// Ends a commit's hold on `key`.
    pub fn unbusy(&mut self, key: &Key) -> &mut Slot {
        let slot = self.slots.entry(key.clone()).or_default();
        if std::mem::take(&mut slot.busy) && slot.due {
            self.due.push_back(key.clone());
        }
        slot
    }

    /// Keeps the slot until `wake_at`. With none, drops it unless something is still to be done.
    pub fn keep_until(&mut self, key: &Key, wake_at: Option<Micros>) {
        let Some(slot) = self.slots.get_mut(key) else {
            return;
        };
        let (old, new) = (slot.wake_at, wake_at.map_or(0, |wake_at| wake_at.max(1)));
        slot.wake_at = new;
        if new == 0 && !slot.due && !slot.busy {
            self.slots.swap_remove(key);
        }
        if old != new && old != 0 {
            self.timers.remove(&(old, key.clone()));
        }
        if old != new && new != 0 {
            self.timers.insert((new, key.clone()));
        }
    }

    /// Marks the keys whose time has come, and returns the next such time.
    pub fn run_timers(&mut self, now: Micros) -> Option<Micros> {
        while self.timers.first()?.0 <= now {
            let (_, key) = self.timers.pop_first()?;
            self.entry(&key).wake_at = 0;
            self.mark_due(&key);
        }
        self.timers.first().map(|(wake_at, _)| *wake_at)
    }

    /// Gives back the room that a burst needed.
    pub fn shrink(&mut self) {
        if self.slots.capacity() > 4096 + 8 * self.slots.len() {
            self.slots.shrink_to_fit();
            self.due.shrink_to_fit();
        }
        if self.backlog.is_empty() {
            self.backlog.shrink_to_fit();
            self.memories.shrink_to_fit();
        }
    }
}
