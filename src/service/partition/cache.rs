//! The records that a node keeps: those in which it has a holder or a waiter, and those with long leases.
//!
//! A kept record is only a guess, which saves a read; every answer is confirmed by a compare.
//! It is also what the node writes back when the store forgets.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::{
    lock::{Key, NodeTime, Stamp, StoreTime},
    store::Stored,
};

/// After losing this many compares in a row, a node asks the store to reserve the next write.
const LOSSES_BEFORE_RESERVING: u8 = 2;
/// How many entries to search at a time, so that no request is held up.
const SEARCH_STEP: usize = 20_000;

#[derive(Default)]
pub struct Cache {
    /// Its order does not depend on the hasher's seed, so a simulation replays exactly.
    entries: IndexMap<Key, Entry, RandomState>,
    timers: BTreeMap<Timer, Key>,
    timers_set: u64,
    /// Keys that need a look at once.
    due: VecDeque<Key>,
    /// Keys that need a look when there is time.
    backlog: VecDeque<Key>,
    leases: usize,
    has_postponed: bool,
    /// How far the search for the oldest lease has come, and the oldest so far.
    search: (usize, Option<StoreTime>),
}

#[derive(Default)]
struct Entry {
    /// The record as last seen. `None` guesses that there is none.
    guess: Option<Stored>,
    timer: Option<Timer>,
    /// How many of its holders this node answers for.
    leases: u32,
    /// When the oldest of them was granted.
    held_since: Option<StoreTime>,
    access: Access,
    due: bool,
    /// It needs a look once the epoch is open.
    postponed: bool,
    /// Until when the store shows this node's waiters to the others.
    shown_until: Option<StoreTime>,
    /// How many compares have been lost in a row.
    losses: u8,
}

/// When a key needs a look, and a number that tells it from the other timers of that moment.
type Timer = (NodeTime, u64);

#[derive(Default, Clone, Copy, PartialEq)]
enum Access {
    #[default]
    Free,
    /// A commit on it is in flight.
    InFlight,
    /// Its next write is another node's, until the timer goes off or that write is heard of.
    Reserved,
}

/// What there is to know about a record besides its bytes.
#[derive(Default)]
pub struct Interest {
    /// How many of its holders this node answers for.
    pub leases: usize,
    /// When the oldest of them was granted.
    pub held_since: Option<StoreTime>,
    /// When it needs another look. With none it is dropped, unless a look is due already.
    pub look_at: Option<NodeTime>,
    /// It also needs one once the epoch is open.
    pub postponed: bool,
}

impl Cache {
    pub fn contains(&self, key: &Key) -> bool {
        self.entries.contains_key(key)
    }

    /// How many leases this node answers for.
    pub fn leases(&self) -> usize {
        self.leases
    }

    /// Whether `key` can go into a new commit.
    pub fn is_free(&self, key: &Key) -> bool {
        self.entries
            .get(key)
            .is_none_or(|entry| entry.access == Access::Free)
    }

    pub fn is_in_flight(&self, key: &Key) -> bool {
        self.entries
            .get(key)
            .is_some_and(|entry| entry.access == Access::InFlight)
    }

    /// Whether `key` is kept, with a guess from before `stamp`.
    pub fn is_behind(&self, key: &Key, stamp: Stamp) -> bool {
        let is_older = |entry: &Entry| entry.guess.as_ref().is_none_or(|guess| guess.stamp < stamp);
        self.entries.get(key).is_some_and(is_older)
    }

    /// Puts `key` into a commit. Returns the guess, and whether to ask for a reservation.
    pub fn check_out(&mut self, key: &Key) -> (Option<Stored>, bool) {
        let entry = self.entry(key);
        assert!(
            entry.access == Access::Free,
            "a key is in one commit at a time"
        );
        entry.access = Access::InFlight;
        entry.due = false;
        (entry.guess.clone(), entry.losses >= LOSSES_BEFORE_RESERVING)
    }

    /// Takes `key` back from a commit that did not confirm the guess, and asks for another look.
    pub fn check_in_unconfirmed(&mut self, key: &Key) {
        let entry = self.entry(key);
        entry.due = true;
        if entry.access == Access::InFlight {
            entry.access = Access::Free;
            self.due.push_back(key.clone());
        }
    }

    /// Takes the record that beat a compare as the next guess.
    pub fn learn(&mut self, key: &Key, current: Option<Stored>, reserved_until: Option<NodeTime>) {
        let timer = self.next_timer_at(reserved_until);
        let entry = self.entry(key);
        entry.guess = current;
        entry.losses = entry.losses.saturating_add(1);
        if timer.is_some() {
            entry.access = Access::Reserved;
            let old = std::mem::replace(&mut entry.timer, timer);
            self.move_timer(key, old, timer);
        }
    }

    /// Takes in a record that is known to have been current, and frees the key for another commit.
    pub fn keep(&mut self, key: &Key, current: Option<Stored>, interest: Interest) {
        let Interest {
            leases,
            held_since,
            look_at,
            postponed,
        } = interest;
        let timer = self.next_timer_at(look_at);
        let entry = self.entry(key);
        let was_in_flight = entry.access == Access::InFlight;
        let kept = Entry {
            guess: current,
            timer,
            leases: leases as u32,
            held_since,
            access: Access::Free,
            due: entry.due,
            postponed,
            shown_until: entry.shown_until,
            losses: if was_in_flight { 0 } else { entry.losses },
        };
        let old = std::mem::replace(entry, kept);
        self.has_postponed |= postponed;
        self.leases = self.leases + leases - old.leases as usize;
        self.move_timer(key, old.timer, timer);
        if old.due && old.access != Access::Free {
            self.due.push_back(key.clone());
        } else if !old.due && look_at.is_none() {
            self.entries.swap_remove(key);
        }
    }

    pub fn shown_until(&self, key: &Key) -> Option<StoreTime> {
        self.entries.get(key)?.shown_until
    }

    pub fn set_shown_until(&mut self, key: &Key, time: Option<StoreTime>) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.shown_until = time;
        }
    }

    /// Every guess.
    pub fn records(&self) -> impl Iterator<Item = (&Key, &Stored)> {
        self.entries
            .iter()
            .filter_map(|(key, entry)| Some((key, entry.guess.as_ref()?)))
    }

    /// Asks for the looks that were waiting for the epoch to open.
    pub fn resume(&mut self) {
        if !std::mem::take(&mut self.has_postponed) {
            return;
        }
        let postponed = self
            .entries
            .iter_mut()
            .filter_map(|(key, entry)| std::mem::take(&mut entry.postponed).then(|| key.clone()));
        for key in postponed.collect::<Vec<_>>() {
            self.mark_due(&key);
        }
    }

    /// Drops `key` whatever was due on it.
    pub fn forget(&mut self, key: &Key) {
        if let Some(old) = self.entries.swap_remove(key) {
            self.leases -= old.leases as usize;
            self.move_timer(key, old.timer, None);
        }
    }

    /// Takes out the guesses that were written after `intact`, which the store has lost.
    pub fn take_lost(&mut self, intact: Stamp) -> impl Iterator<Item = (Key, Stored)> {
        self.entries.iter_mut().filter_map(move |(key, entry)| {
            let lost = entry.guess.take_if(|guess| guess.stamp > intact)?;
            Some((key.clone(), lost))
        })
    }

    /// Asks for a look at `key` as soon as it is free.
    pub fn mark_due(&mut self, key: &Key) {
        let entry = self.entry(key);
        let was_due = std::mem::replace(&mut entry.due, true);
        if !was_due && entry.access == Access::Free {
            self.due.push_back(key.clone());
        }
    }

    /// Asks for a look at `key` when there is time, starting from `guess` if there is one.
    pub fn review(&mut self, key: Key, guess: Option<Stored>) {
        if guess.is_some() {
            self.entry(&key).guess = guess;
        }
        self.backlog.push_back(key);
    }

    /// Asks for a look at every key when there is time.
    pub fn review_all(&mut self) {
        self.backlog.retain(|key| !self.entries.contains_key(key));
        self.backlog.extend(self.entries.keys().cloned());
    }

    /// The next key that needs a look.
    pub fn next_look(&mut self) -> Option<Key> {
        let is_wanted = |entry: &Entry| entry.due && entry.access == Access::Free;
        let mut due = std::iter::from_fn(|| self.due.pop_front());
        due.find(|key| self.entries.get(key).is_some_and(is_wanted))
            .or_else(|| self.backlog.pop_front())
    }

    pub fn needs_looks(&self) -> bool {
        !self.due.is_empty() || self.has_backlog()
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Marks the keys whose time has come. Returns whether that has ended a reservation.
    pub fn run_timers(&mut self, now: NodeTime) -> bool {
        let mut freed = false;
        while self.next_timer().is_some_and(|time| time <= now) {
            let (_, key) = self.timers.pop_first().expect("there is a first timer");
            let entry = self.entry(&key);
            entry.timer = None;
            if entry.access == Access::Reserved {
                entry.access = Access::Free;
                entry.due = false;
                freed = true;
            }
            self.mark_due(&key);
        }
        freed
    }

    pub fn next_timer(&self) -> Option<NodeTime> {
        self.timers.keys().next().map(|(time, _)| *time)
    }

    /// Searches on for the oldest lease. At the end of a pass, returns its age at `now`.
    pub fn search_longest_hold(&mut self, now: StoreTime) -> Option<Duration> {
        let (start, oldest) = std::mem::take(&mut self.search);
        let entries = self
            .entries
            .get_range(start..)
            .into_iter()
            .flatten()
            .take(SEARCH_STEP);
        let oldest = entries
            .filter_map(|(_, entry)| entry.held_since)
            .chain(oldest)
            .min();
        if start + SEARCH_STEP < self.entries.len() {
            self.search = (start + SEARCH_STEP, oldest);
            return None;
        }
        Some(now.since(oldest.unwrap_or(now)))
    }

    /// Gives back the room that a burst needed.
    pub fn shrink(&mut self) {
        if self.entries.capacity() > 4096 + 8 * self.entries.len() {
            self.entries.shrink_to_fit();
            self.due.shrink_to_fit();
        }
        if self.backlog.is_empty() {
            self.backlog.shrink_to_fit();
        }
    }

    fn entry(&mut self, key: &Key) -> &mut Entry {
        self.entries.entry(key.clone()).or_default()
    }

    fn next_timer_at(&mut self, time: Option<NodeTime>) -> Option<Timer> {
        self.timers_set += 1;
        Some((time?, self.timers_set))
    }

    fn move_timer(&mut self, key: &Key, old: Option<Timer>, new: Option<Timer>) {
        if let Some(old) = old {
            self.timers.remove(&old);
        }
        if let Some(new) = new {
            self.timers.insert(new, key.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};

    #[test]
    fn a_record_is_kept_only_while_it_needs_another_look() {
        let (mut cache, k) = (Cache::default(), key("k"));
        cache.check_out(&k);
        cache.keep(
            &k,
            Some(held(NODE, 1)),
            Interest {
                leases: 1,
                look_at: Some(at(30)),
                ..Interest::default()
            },
        );
        assert_eq!((cache.leases(), cache.next_timer()), (1, Some(at(30))));
        assert_eq!(cache.check_out(&k), (Some(held(NODE, 1)), false));
        cache.keep(&k, None, Interest::default());
        assert_eq!(
            (cache.contains(&k), cache.leases(), cache.next_timer()),
            (false, 0, None)
        );
    }

    #[test]
    fn a_look_that_falls_due_during_a_commit_comes_after_it() {
        let (mut cache, k) = (Cache::default(), key("k"));
        cache.check_out(&k);
        cache.mark_due(&k);
        assert_eq!(cache.next_look(), None);
        cache.keep(&k, None, Interest::default());
        assert_eq!(cache.next_look(), Some(k));
    }

    #[test]
    fn a_reservation_of_another_node_is_waited_out() {
        let (mut cache, k) = (Cache::default(), key("k"));
        cache.check_out(&k);
        cache.learn(&k, Some(held(NODE, 1)), Some(at(40)));
        cache.check_in_unconfirmed(&k);
        assert!(!cache.run_timers(at(39)) && !cache.is_free(&k) && cache.next_look().is_none());
        assert!(cache.run_timers(at(40)));
        assert_eq!(cache.next_look(), Some(k));
    }
}
