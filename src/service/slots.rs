//! The records that a node keeps: those in which it has a holder or a waiter.
//!
//! A kept record is only a guess, which saves a read; every answer is confirmed by a compare.
//! It is also what the node writes back when the store forgets.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;

use crate::{
    lock::{Key, Memory, Micros},
    store::Stored,
};

#[derive(Default)]
pub struct Slot {
    /// The record as last seen. `None` guesses that there is none.
    pub known: Option<Stored>,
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
    slots: HashMap<Key, Slot>,
    timers: BTreeSet<(Micros, Key)>,
    due: VecDeque<Key>,
    /// Keys that need a look when there is time.
    pub backlog: VecDeque<Key>,
    /// What has yet to be written back.
    pub memories: HashMap<Key, Vec<Memory>>,
}

impl Slots {
    pub fn get(&self, key: &Key) -> Option<&Slot> {
        self.slots.get(key)
    }

    pub fn entry(&mut self, key: &Key) -> &mut Slot {
        self.slots.entry(key.clone()).or_default()
    }

    /// Every key, in an order that does not depend on the hasher's seed.
    pub fn sorted_keys(&self) -> Vec<Key> {
        let mut keys: Vec<_> = self.slots.keys().cloned().collect();
        keys.sort_unstable();
        keys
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
        let wanted = |key: &Key| self.slots.get(key).is_some_and(|slot| slot.due && !slot.busy);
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
        let Some(slot) = self.slots.get_mut(key) else { return };
        let (old, new) = (slot.wake_at, wake_at.map_or(0, |wake_at| wake_at.max(1)));
        slot.wake_at = new;
        if new == 0 && !slot.due && !slot.busy && !self.memories.contains_key(key) {
            self.slots.remove(key);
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
