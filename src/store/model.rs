//! The whole commit protocol, with no I/O and no clock.
//!
//! The embedded stores and the simulation run it as it is. Every other store must do the same.

use std::collections::BTreeMap;

use super::{
    contract::{
        Capabilities, Change, Commit, Epoch, Header, LostCompare, Mark, Notice, Receipt, RollState,
        RollWrite, Secret, StoreId, Stored, Write,
    },
    history::History,
    table::Table,
};
use crate::{
    lock::{Key, NodeId, Stamp, StoreTime},
    timing::{CLOCK_MARGIN, HEARTBEAT, LONGEST_RESERVATION, WATCH_LIFE},
};

/// One partition of a store. A clone is a snapshot.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Model {
    capabilities: Capabilities,
    header: Header,
    /// The server that the header was last seen on.
    server: u64,
    roll: RollState,
    /// The wall clock when the header was last written.
    last_wall: StoreTime,
    watched_until: StoreTime,
    table: Table,
    history: History,
    /// Who has the next write of a record, and until when.
    reservations: BTreeMap<Key, (NodeId, StoreTime)>,
}

/// What a store adds to a commit by itself.
#[derive(Debug, Clone, Copy)]
pub struct Circumstances {
    /// Its wall clock.
    pub now: StoreTime,
    /// Differs after a restart or a failover, when the data may be old.
    pub server: u64,
    /// Never 0. It names a new epoch or a new store.
    pub random: u64,
    /// The secret for a store that has none, and is told of none.
    pub secret: Secret,
}

/// What a commit gave.
#[derive(Debug)]
pub struct Applied {
    /// For its sender.
    pub receipt: Receipt,
    /// For every node.
    pub notice: Option<Notice>,
}

impl Model {
    /// A store with nothing in it, as a new one is, or one that has lost everything.
    pub fn new(capabilities: Capabilities) -> Self {
        Self {
            capabilities,
            header: Header::default(),
            server: 0,
            roll: RollState::default(),
            last_wall: StoreTime::ZERO,
            watched_until: StoreTime::ZERO,
            table: Table::default(),
            history: History::default(),
            reservations: BTreeMap::new(),
        }
    }

    /// An embedded store with what it had saved.
    pub(super) fn restored(header: Header, table: Table, history: History) -> Self {
        Self {
            header: Header {
                store_id: header.store_id,
                secret: header.secret,
                last_stamp: header.last_stamp,
                ..Header::default()
            },
            table,
            history,
            ..Self::new(Capabilities::EMBEDDED)
        }
    }

    /// What a file store has of this once it has been closed and opened.
    pub fn reopened(&self) -> Self {
        Self::restored(self.header, self.table.clone(), self.history.clone())
    }

    /// The header.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The records.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The history.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// About how many bytes it takes to write the records and the history down.
    pub(super) fn bytes(&self) -> usize {
        self.table.bytes() + self.history.bytes()
    }

    /// Runs a commit, and shows each write that it makes to `on_write`.
    pub fn commit(
        &mut self,
        commit: &Commit,
        circumstances: Circumstances,
        on_write: impl FnMut(&Key, Option<&Stored>),
    ) -> Applied {
        let before = (self.header, self.watched_until);
        let mark = self.mark_of(commit.node);
        let begins_epoch = self.may_have_lost_writes(commit, mark, circumstances.server);
        if begins_epoch {
            self.begin_epoch(commit, circumstances);
        }
        let offered = || commit.secret.or_else(|| circumstances.secret);
        self.header.secret = self.header.secret.or_else(offered);
        let now = self.tell_time(commit, circumstances.now, begins_epoch);
        if commit.watching && self.watched_until < now + WATCH_LIFE - HEARTBEAT {
            self.watched_until = now + WATCH_LIFE;
        }

        let watched = self.watched_until > now;
        let mut receipt = Receipt {
            now,
            mark: mark.unwrap_or_default(),
            watched,
            ..Receipt::default()
        };
        let mut lost_groups = Vec::new();
        if self.beliefs_hold(commit, mark, now, watched) {
            receipt.lost = self.compare(commit, now);
            lost_groups.extend(
                receipt
                    .lost
                    .iter()
                    .map(|lost| commit.changes[lost.change].group),
            );
            receipt.stamp = Some(self.write(commit, &lost_groups, now, on_write));
        }
        if before != (self.header, self.watched_until) {
            self.last_wall = circumstances.now;
        }
        receipt.header = self.header;
        receipt.roll = (commit.is_probe() || receipt.stamp.is_none()).then(|| self.roll.clone());

        // A stamp that nothing was written with must not get about, as it is above the last.
        let has_news =
            receipt.new_mark().is_some() && (commit.roll.is_some() || !commit.notes.is_empty());
        let notice = (begins_epoch || has_news).then(|| Notice {
            epoch: self.header.epoch,
            roll_version: self.header.roll_version,
            stamp: receipt.new_mark().unwrap_or_default(),
            at: now,
            lost_groups,
            notes: if has_news {
                commit.notes.clone()
            } else {
                Vec::new()
            },
        });
        Applied { receipt, notice }
    }

    fn mark_of(&self, node: NodeId) -> Option<Stamp> {
        self.roll
            .marks
            .iter()
            .find(|mark| mark.node == node)
            .map(|mark| mark.stamp)
    }

    /// A mark that is missing is left for its node to judge: it may have been dropped from the roll.
    fn may_have_lost_writes(&self, commit: &Commit, mark: Option<Stamp>, server: u64) -> bool {
        let is_empty = self.header.epoch == Epoch::default();
        let has_moved = server != self.server;
        let is_old =
            self.header.last_stamp < commit.seen || mark.is_some_and(|mark| mark < commit.mark);
        is_empty || has_moved || is_old || (commit.restart && commit.epoch == self.header.epoch)
    }

    fn begin_epoch(&mut self, commit: &Commit, circumstances: Circumstances) {
        let header = &mut self.header;
        let known_id = [header.store_id, commit.store_id]
            .into_iter()
            .find(|id| *id != StoreId::default());
        header.store_id = known_id.unwrap_or(StoreId(circumstances.random));
        header.epoch = Epoch(circumstances.random);
        header.open = !self.capabilities.shared;
        header.last_stamp = header.last_stamp.max(commit.seen);
        self.server = circumstances.server;
        self.watched_until = StoreTime::ZERO;
    }

    /// The store's time. It goes on from where it was when the wall clock goes back or is another
    /// server's, and goes back only when a node has found that it ran ahead.
    fn tell_time(&mut self, commit: &Commit, wall: StoreTime, begins_epoch: bool) -> StoreTime {
        let clock = &mut self.header.clock;
        if begins_epoch || wall < self.last_wall {
            let floor = self
                .last_wall
                .shifted(clock.offset)
                .max(commit.not_before + CLOCK_MARGIN);
            clock.offset += floor.since(wall.shifted(clock.offset)).as_micros() as i64;
        }
        if commit.clock.offset == clock.offset {
            clock.offset -= commit.pull_back.as_micros() as i64;
        }
        clock.lag = clock.lag.max(commit.clock.lag);
        wall.shifted(clock.offset)
    }

    fn beliefs_hold(
        &self,
        commit: &Commit,
        mark: Option<Stamp>,
        now: StoreTime,
        watched: bool,
    ) -> bool {
        commit.epoch == self.header.epoch
            && commit.roll_version == self.header.roll_version
            && (mark.is_some() || commit.mark == Stamp::ZERO)
            && (commit.not_before..commit.not_after).contains(&now)
            && (commit.with_events || !watched)
    }

    /// Finds the changes that lose, and makes the reservations that they ask for.
    fn compare(&mut self, commit: &Commit, now: StoreTime) -> Vec<LostCompare> {
        let mut lost = Vec::new();
        for (position, change) in commit.changes.iter().enumerate() {
            let current = self.table.get(&change.key);
            let reserved_until = self.reserved_against(commit.node, change, now);
            let is_as_expected = current.map(|stored| stored.stamp) == change.expected;
            if is_as_expected && (reserved_until.is_none() || change.write == Write::Nothing) {
                continue;
            }
            if change.reserve && current.is_some() && reserved_until.is_none() {
                self.reservations
                    .insert(change.key.clone(), (commit.node, now + commit.reserve_for));
            }
            lost.push(LostCompare {
                change: position,
                current: current.cloned(),
                reserved_until,
            });
        }
        lost
    }

    fn reserved_against(&self, node: NodeId, change: &Change, now: StoreTime) -> Option<StoreTime> {
        let &(holder, until) = self.reservations.get(&change.key)?;
        // An end that is too far off was set before the clock went back.
        let is_current = now < until && until <= now + LONGEST_RESERVATION;
        (holder != node && is_current).then_some(until)
    }

    /// Writes the groups that won, and returns their stamp.
    fn write(
        &mut self,
        commit: &Commit,
        lost_groups: &[u32],
        now: StoreTime,
        mut on_write: impl FnMut(&Key, Option<&Stored>),
    ) -> Stamp {
        let mut lost_groups = lost_groups.to_vec();
        lost_groups.sort_unstable();
        let has_won = |group| lost_groups.binary_search(&group).is_err();
        let floor = commit.roll.as_ref().map_or(0, |roll| roll.stamp_floor.0);
        let stamp = Stamp(now.as_micros().max(self.header.last_stamp.0 + 1).max(floor));
        let mut leaves_mark = commit.is_probe();
        for change in commit.changes.iter().filter(|change| has_won(change.group)) {
            let old = match change.write {
                Write::Nothing => continue,
                Write::Append(_) => self.table.get(&change.key),
                Write::Put(_) | Write::Delete => None,
            };
            let stored = change.write.clone().outcome(old, stamp, now);
            on_write(&change.key, stored.as_ref());
            self.reservations.remove(&change.key);
            self.table.set(change.key.clone(), stored);
            leaves_mark = true;
        }
        for entry in commit.history.iter().filter(|entry| has_won(entry.group)) {
            let stored = Stored {
                stamp,
                at: now,
                body: entry.bytes.clone().into(),
            };
            self.history
                .push(entry.shelf, stored, commit.kept_on_a_shelf());
            leaves_mark = true;
        }
        if leaves_mark {
            self.header.last_stamp = Stamp(stamp.0 + u64::from(commit.grants.saturating_sub(1)));
            self.leave_mark(commit, stamp);
        }
        if let Some(roll) = &commit.roll {
            self.write_roll(roll, stamp);
        }
        stamp
    }

    fn leave_mark(&mut self, commit: &Commit, stamp: Stamp) {
        let marks = &mut self.roll.marks;
        let position = marks
            .iter()
            .position(|mark| mark.node == commit.node)
            .unwrap_or_else(|| {
                marks.push(Mark {
                    node: commit.node,
                    stamp,
                    answered: Epoch::default(),
                });
                marks.len() - 1
            });
        marks[position].stamp = stamp;
        if commit.answers {
            marks[position].answered = commit.epoch;
        }
    }

    fn write_roll(&mut self, roll: &RollWrite, stamp: Stamp) {
        self.roll.bytes.clone_from(&roll.bytes);
        self.roll
            .marks
            .retain(|mark| roll.members.contains(&mark.node));
        self.header.roll_version = stamp;
        self.header.open = roll.open;
    }
}
