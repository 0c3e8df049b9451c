//! When keys need a look. Those that somebody waits for are not held up by a flood of the others.

use std::collections::BTreeMap;

use crate::lock::{Key, NodeTime};

#[derive(Default)]
pub struct Timers {
    /// By [`Urgency`].
    keys: [BTreeMap<Timer, Key>; 2],
    count: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A request waits for the key.
    Awaited,
    #[default]
    Chore,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer {
    time: NodeTime,
    /// Tells it from the other timers of that moment.
    number: u32,
    urgency: Urgency,
}

impl Timers {
    /// Puts a timer for `time` in the place of `timer`, or with none only takes that out.
    pub fn set(
        &mut self,
        timer: &mut Option<Timer>,
        key: &Key,
        time: Option<NodeTime>,
        urgency: Urgency,
    ) {
        let time = time.filter(|time| *time < NodeTime::NEVER);
        if timer.map(|old| (old.time, old.urgency)) == time.map(|time| (time, urgency)) {
            return;
        }
        if let Some(old) = timer.take() {
            self.keys[old.urgency as usize].remove(&old);
        }
        if let Some(time) = time {
            self.count = self.count.wrapping_add(1);
            let new = *timer.insert(Timer {
                time,
                number: self.count,
                urgency,
            });
            self.keys[urgency as usize].insert(new, key.clone());
        }
    }

    /// The first time of each urgency.
    pub fn next_times(&self) -> impl Iterator<Item = NodeTime> {
        self.keys
            .iter()
            .filter_map(|keys| Some(keys.first_key_value()?.0.time))
    }

    /// Takes out a timer that has gone off by `now`.
    pub fn pop(&mut self, urgency: Urgency, now: NodeTime) -> Option<Key> {
        let first = self.keys[urgency as usize].first_entry()?;
        (first.key().time <= now).then(|| first.remove())
    }
}
