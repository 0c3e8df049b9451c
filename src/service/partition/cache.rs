//! The records that a node keeps: those in which it has a holder or a waiter, and those with long leases.
//!
//! A kept record is only a guess, which saves a read; every answer is confirmed by a compare.
//! It is also what the node writes back when the store forgets.

use std::{collections::VecDeque, time::Duration};

use foldhash::fast::RandomState;
use indexmap::{IndexMap, map::RawEntryApiV1};

use super::timers::{Timer, Timers, Urgency};
use crate::{
    lock::{Key, NodeTime, Record, Stamp, StoreTime},
    service::tally::Tally,
    store::Stored,
};

/// After losing this many compares in a row, a node asks the store to reserve the next write.
const LOSSES_BEFORE_RESERVING: u8 = 2;
/// How many entries to search at a time, so that no request is held up.
const SEARCH_STEP: usize = 20_000;
/// Timers that nobody waits for go off only while the backlog is shorter than this.
const SHORT_BACKLOG: usize = 2000;

#[derive(Default)]
pub struct Cache {
    /// Its order does not depend on the hasher's seed, so a simulation replays exactly.
    entries: IndexMap<Key, Entry, RandomState>,
    timers: Timers,
    /// Keys that need a look at once.
    due: VecDeque<Key>,
    /// Keys that need a look when there is time.
    backlog: VecDeque<Key>,
    leases: Tally,
    has_postponed: bool,
    /// How far the search for the oldest lease has come, and the oldest so far.
    search: (usize, Option<StoreTime>),
}

#[derive(Default)]
struct Entry {
    /// The record as last seen. `None` guesses that there is none.
    guess: Option<Stored>,
    /// A large one is also kept decoded, with its stamp.
    decoded: Option<Box<(Stamp, Record)>>,
    timer: Option<Timer>,
    /// The holders that this node answers for.
    leases: Tally,
    /// When the oldest of them was granted.
    held_since: Option<StoreTime>,
    access: Access,
    due: bool,
    /// It needs a look once the epoch is open.
    postponed: bool,
    /// Waiters on this node and on another want the key.
    is_contested: bool,
    /// The deadline of this node's delegate, as of its last commit.
    shown_until: Option<StoreTime>,
    /// How many compares have been lost in a row.
    losses: u8,
}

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
    /// The holders that this node answers for.
    pub leases: Tally,
    /// When the oldest of them was granted.
    pub held_since: Option<StoreTime>,
    /// When it needs another look. With none it is dropped, unless a look is due already.
    pub look_at: Option<NodeTime>,
    pub urgency: Urgency,
    /// It also needs one once the epoch is open.
    pub postponed: bool,
    /// And one if another node falls silent.
    pub is_contested: bool,
    /// The deadline of this node's delegate.
    pub shown_until: Option<StoreTime>,
}

impl Cache {
    pub fn contains(&self, key: &Key) -> bool {
        self.entries.contains_key(key)
    }

    /// The leases that this node answers for.
    pub fn leases(&self) -> &Tally {
        &self.leases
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
        let entry = self.entries.entry(key.clone()).or_default();
        entry.guess = current;
        entry.losses = entry.losses.saturating_add(1);
        if reserved_until.is_some() {
            entry.access = Access::Reserved;
            self.timers
                .set(&mut entry.timer, key, reserved_until, Urgency::Awaited);
        }
    }

    /// Takes in a record that is known to have been current, and frees the key for another commit.
    pub fn keep(&mut self, key: &Key, current: Option<Stored>, interest: Interest) {
        let position = self.position(key);
        let entry = &mut self.entries[position];
        self.timers
            .set(&mut entry.timer, key, interest.look_at, interest.urgency);
        self.leases.add_all(&interest.leases);
        self.leases.remove_all(&entry.leases);
        self.has_postponed |= interest.postponed;
        (entry.guess, entry.decoded, entry.leases) = (current, None, interest.leases);
        (entry.held_since, entry.postponed) = (interest.held_since, interest.postponed);
        entry.is_contested = interest.is_contested;

        let access = std::mem::take(&mut entry.access);
        if access == Access::InFlight {
            (entry.losses, entry.shown_until) = (0, interest.shown_until);
        }
        if entry.due && access != Access::Free {
            self.due.push_back(key.clone());
        } else if !entry.due && interest.look_at.is_none() {
            self.entries.swap_remove_index(position);
        }
    }

    pub fn guess(&self, key: &Key) -> Option<&Stored> {
        self.entries.get(key)?.guess.as_ref()
    }

    /// Keeps `record`, which is what the guess of `key` with `stamp` decodes to.
    pub fn keep_decoded(&mut self, key: &Key, stamp: Stamp, record: Record) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.decoded = Some(Box::new((stamp, record)));
        }
    }

    /// Takes out the decoded record of `key`, if it is the one with `stamp`.
    pub fn take_decoded(&mut self, key: &Key, stamp: Stamp) -> Option<Record> {
        let (own_stamp, record) = *self.entries.get_mut(key)?.decoded.take()?;
        (own_stamp == stamp).then_some(record)
    }

    pub fn shown_until(&self, key: &Key) -> Option<StoreTime> {
        self.entries.get(key)?.shown_until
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
        self.mark_due_where(|entry| std::mem::take(&mut entry.postponed));
    }

    /// Asks for a look at the keys that waiters on another node want too.
    pub fn mark_contested_due(&mut self) {
        self.mark_due_where(|entry| entry.is_contested);
    }

    /// Drops `key` whatever was due on it.
    pub fn forget(&mut self, key: &Key) {
        if let Some(mut old) = self.entries.swap_remove(key) {
            self.leases.remove_all(&old.leases);
            self.timers.set(&mut old.timer, key, None, Urgency::Chore);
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
    }

    /// The next key that needs a look when there is time.
    pub fn next_of_backlog(&mut self) -> Option<Key> {
        self.backlog.pop_front()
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
        while self.backlog.len() < SHORT_BACKLOG
            && let Some(key) = self.timers.pop(Urgency::Chore, now)
        {
            self.entry(&key).timer = None;
            self.backlog.push_back(key);
        }
        while let Some(key) = self.timers.pop(Urgency::Awaited, now) {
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

    pub fn next_timers(&self) -> impl Iterator<Item = NodeTime> {
        self.timers.next_times()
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
        let position = self.position(key);
        &mut self.entries[position]
    }

    /// Makes an entry if there is none.
    fn position(&mut self, key: &Key) -> usize {
        let entry = self.entries.raw_entry_mut_v1().from_key(key);
        let position = entry.index();
        entry.or_insert_with(|| (key.clone(), Entry::default()));
        position
    }

    fn mark_due_where(&mut self, matches: impl Fn(&mut Entry) -> bool) {
        let entries = self.entries.iter_mut();
        let keys = entries.filter_map(|(key, entry)| matches(entry).then(|| key.clone()));
        for key in keys.collect::<Vec<_>>() {
            self.mark_due(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};

    #[test]
    fn a_record_is_kept_only_while_it_needs_another_look() {
        let (mut cache, k) = (Cache::default(), key("k"));
        let mut leases = Tally::default();
        leases.add(None, 1);
        cache.check_out(&k);
        cache.keep(
            &k,
            Some(held(NODE, 1)),
            Interest {
                leases,
                look_at: Some(at(30)),
                ..Interest::default()
            },
        );
        assert_eq!(
            (cache.leases().all(), cache.next_timers().next()),
            (1, Some(at(30)))
        );
        assert_eq!(cache.check_out(&k), (Some(held(NODE, 1)), false));
        cache.keep(&k, None, Interest::default());
        assert_eq!(
            (
                cache.contains(&k),
                cache.leases().all(),
                cache.next_timers().next()
            ),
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
    fn a_key_that_is_awaited_goes_before_a_flood_of_expiries() {
        let mut cache = Cache::default();
        let mut expire = |name: &str, urgency| {
            let interest = Interest {
                look_at: Some(at(30)),
                urgency,
                ..Interest::default()
            };
            cache.keep(&key(name), Some(held(NODE, 1)), interest);
        };
        (0..5000).for_each(|number| expire(&number.to_string(), Urgency::Chore));
        expire("awaited", Urgency::Awaited);
        cache.run_timers(at(30));
        assert_eq!(cache.next_look(), Some(key("awaited")));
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
