//! The whole commit protocol, with no I/O and no clock.
//!
//! The embedded stores and the simulation run it as it is. Every other store must do the same.

use std::{collections::BTreeMap, time::Duration};

use super::{
    contract::{
        Capabilities, Change, Commit, Epoch, Header, LostCompare, Notice, Phase, Receipt, StoreId,
        Stored, Write,
    },
    table::Table,
};
use crate::{
    lock::{Key, NodeId, Stamp, StoreTime},
    timing::{GRACE, GRACE_CAP, GRACE_STEP, HEARTBEAT, LONGEST_RESERVATION, WATCH_LIFE},
};

/// One partition of a store. A clone is a snapshot.
#[derive(Debug, Clone)]
pub struct Model {
    capabilities: Capabilities,
    header: Header,
    /// The server that the header was last seen on.
    server: u64,
    epoch_began: StoreTime,
    watched_until: StoreTime,
    table: Table,
    /// Who has the next write of a record, and until when.
    reservations: BTreeMap<Key, (NodeId, StoreTime)>,
}

/// What a store adds to a commit by itself.
#[derive(Debug, Clone, Copy)]
pub struct Circumstances {
    /// Its clock.
    pub now: StoreTime,
    /// Differs after a restart or a failover, when the data may be old.
    pub server: u64,
    /// Never 0. It names a new epoch or a new store.
    pub random: u64,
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
            epoch_began: StoreTime::ZERO,
            watched_until: StoreTime::ZERO,
            table: Table::default(),
            reservations: BTreeMap::new(),
        }
    }

    /// An embedded store with what it had saved.
    pub(super) fn restored(store_id: StoreId, last_stamp: Stamp, table: Table) -> Self {
        Self {
            header: Header {
                store_id,
                last_stamp,
                ..Header::default()
            },
            table,
            ..Self::new(Capabilities { shared: false })
        }
    }

    /// The records.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Runs a commit, and shows each write that it makes to `on_write`.
    pub fn commit(
        &mut self,
        commit: &Commit,
        circumstances: Circumstances,
        on_write: impl FnMut(&Key, Option<&Stored>),
    ) -> Applied {
        let now = circumstances.now;
        if self.may_have_lost_records(commit, circumstances) {
            self.begin_epoch(commit, circumstances);
        }
        self.header.last_stamp = self.header.last_stamp.max(commit.seen);
        if commit.watching && self.watched_until < now + WATCH_LIFE - HEARTBEAT {
            self.watched_until = now + WATCH_LIFE;
        }

        let mut receipt = Receipt {
            now,
            watched: self.watched_until > now,
            ..Receipt::default()
        };
        let mut notice = None;
        if self.beliefs_hold(commit, &receipt) {
            self.extend_grace(commit, now);
            receipt.lost = self.compare(commit, now);
            let group = |lost: &LostCompare| commit.changes[lost.change].group;
            let lost_groups: Vec<u32> = receipt.lost.iter().map(group).collect();
            let stamp = self.write(commit, &lost_groups, now, on_write);
            receipt.stamp = Some(stamp);
            notice = (!commit.notes.is_empty()).then(|| Notice {
                epoch: self.header.epoch,
                stamp,
                at: now,
                lost_groups,
                notes: commit.notes.clone(),
            });
        }
        receipt.header = self.header.clone();
        Applied { receipt, notice }
    }

    fn may_have_lost_records(&self, commit: &Commit, circumstances: Circumstances) -> bool {
        let is_empty = self.header.epoch == Epoch::default();
        let has_moved = circumstances.server != self.server;
        let clock_went_back = self.capabilities.shared && circumstances.now < self.epoch_began;
        let sender_knows_better = commit.epoch == self.header.epoch
            && (commit.restart || self.header.last_stamp < commit.seen);
        is_empty || has_moved || clock_went_back || sender_knows_better
    }

    fn begin_epoch(
        &mut self,
        commit: &Commit,
        Circumstances {
            now,
            server,
            random,
        }: Circumstances,
    ) {
        let header = &mut self.header;
        let ids = [header.store_id, commit.store_id];
        let known_id = ids.into_iter().find(|id| *id != StoreId::default());
        let grace = if self.capabilities.shared {
            GRACE
        } else {
            Duration::ZERO
        };
        *header = Header {
            store_id: known_id.unwrap_or(StoreId(random)),
            epoch: Epoch(random),
            previous_epoch: header.epoch,
            survived: header.last_stamp,
            last_stamp: header.last_stamp,
            grace_until: if grace.is_zero() {
                StoreTime::ZERO
            } else {
                now + grace
            },
        };
        self.server = server;
        self.epoch_began = now;
        self.watched_until = StoreTime::ZERO;
    }

    fn beliefs_hold(&self, commit: &Commit, receipt: &Receipt) -> bool {
        commit.epoch == self.header.epoch
            && (commit.not_before..commit.not_after).contains(&receipt.now)
            && (receipt.now >= self.header.grace_until || commit.phase != Phase::Normal)
            && (commit.with_events || !receipt.watched)
    }

    fn extend_grace(&mut self, commit: &Commit, now: StoreTime) {
        let until = &mut self.header.grace_until;
        if commit.phase == Phase::LongRecovery && now < *until {
            *until = (now + GRACE_STEP)
                .max(*until)
                .min(self.epoch_began + GRACE_CAP);
        }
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
        let has_won = |change: &&Change| lost_groups.binary_search(&change.group).is_err();
        let stamp = Stamp(now.as_micros().max(self.header.last_stamp.0 + 1));
        for change in commit.changes.iter().filter(has_won) {
            let stored = match &change.write {
                Write::Nothing => continue,
                Write::Put(body) => Some(Stored {
                    stamp,
                    at: now,
                    body: body.clone(),
                }),
                Write::Delete => None,
            };
            on_write(&change.key, stored.as_ref());
            self.reservations.remove(&change.key);
            self.table.set(change.key.clone(), stored);
            self.header.last_stamp = Stamp(stamp.0 + u64::from(commit.grants.saturating_sub(1)));
        }
        stamp
    }
}
