//! Random commits, most of whose beliefs are true.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use latchd::{
    lock::{Key, NodeId, Stamp, StoreTime},
    store::{
        Change, Commit, Epoch, HistoryEntry, Model, Receipt, RollWrite, SHELVES, Secret, StoreId,
        Write,
    },
};

const NODES: [NodeId; 3] = [NodeId(1), NodeId(u64::MAX), NodeId(u64::MAX - 1)];
const KEYS: [&str; 8] = ["a", "a/b", "a/c", "a*", "b", "R", "订单/1", "it's 100%"];
/// More than Lua can pass to one command.
const BIG_BATCH: usize = 4500;

pub struct Commits {
    pub rng: Rng,
    /// The last receipt.
    pub last: Receipt,
    marks: BTreeMap<NodeId, Stamp>,
    shelf_size: u32,
    /// Only then do nodes set its clock.
    is_shared: bool,
}

impl Commits {
    pub fn new(seed: u64, is_shared: bool) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            last: Receipt::default(),
            marks: BTreeMap::new(),
            shelf_size: [2500, 7, 1][seed as usize % 3],
            is_shared,
        }
    }

    pub fn learn(&mut self, commit: &Commit, receipt: Receipt) {
        let mark = receipt.new_mark().unwrap_or(receipt.mark);
        self.marks.insert(commit.node, mark);
        self.last = receipt;
    }

    /// A probe whose beliefs were true at the last receipt.
    pub fn plain(&self, node: NodeId) -> Commit {
        let header = self.last.header;
        Commit {
            node,
            store_id: header.store_id,
            secret: header.secret,
            epoch: header.epoch,
            roll_version: header.roll_version,
            seen: header.last_stamp,
            mark: self.marks.get(&node).copied().unwrap_or_default(),
            not_after: StoreTime::NEVER,
            clock: header.clock,
            with_events: true,
            shelf_size: self.shelf_size,
            ..Commit::default()
        }
    }

    pub fn next(&mut self, model: &Model) -> Commit {
        let node = self.rng.choice(NODES).unwrap();
        let mut commit = Commit {
            answers: self.one_in(3),
            grants: self.rng.choice([0, 1, 1, 3, 5000]).unwrap(),
            watching: self.one_in(40),
            with_events: !self.one_in(8),
            reserve_for: self.span(),
            notes: self.bytes(),
            ..self.plain(node)
        };
        if self.one_in(5) {
            self.unsettle(&mut commit);
        }
        if self.one_in(6) {
            commit.roll = self.one_in(2).then(|| self.roll());
        } else {
            self.fill(&mut commit, model);
        }
        commit
    }

    fn unsettle(&mut self, commit: &mut Commit) {
        let (now, span) = (self.last.now, self.span());
        match self.rng.u8(..if self.is_shared { 16 } else { 12 }) {
            0 => commit.epoch = Epoch(7),
            1 => commit.roll_version.0 += 1,
            2 => commit.seen.0 += self.rng.choice([1, 100_000]).unwrap(),
            3 => commit.seen = Stamp::ZERO,
            4 => commit.mark.0 += 1,
            5 => commit.mark = self.rng.choice([Stamp::ZERO, Stamp::MAX]).unwrap(),
            6 => commit.restart = true,
            7 => (commit.restart, commit.epoch) = (true, Epoch(7)),
            8 => commit.not_after = now + span,
            9 => (commit.store_id, commit.secret) = Default::default(),
            10 => (commit.store_id, commit.secret) = (StoreId(9), Secret([9; 16])),
            11 => commit.clock.lag += span,
            12 => commit.not_before = now + span,
            13 => (commit.restart, commit.not_before) = (true, now + span),
            14 => commit.pull_back = span,
            _ => (commit.pull_back, commit.clock.offset) = (span, 1),
        }
    }

    fn roll(&mut self) -> RollWrite {
        let floor = Stamp((self.last.now + self.span()).as_micros());
        RollWrite {
            bytes: self.bytes(),
            members: NODES.into_iter().filter(|_| !self.one_in(4)).collect(),
            open: self.rng.bool(),
            stamp_floor: if self.one_in(4) { floor } else { Stamp::ZERO },
        }
    }

    fn fill(&mut self, commit: &mut Commit, model: &Model) {
        let is_big = self.one_in(150);
        let keys: Vec<_> = if is_big {
            (0..BIG_BATCH).map(|n| format!("big/{n}")).collect()
        } else {
            let count = self.rng.usize(1..5);
            self.rng.choose_multiple(KEYS.map(String::from), count)
        };
        let groups = keys.len() as u32;
        for key in keys {
            let key: Key = key.parse().unwrap();
            let current = model.table().get(&key).map(|stored| stored.stamp);
            let false_belief = self.rng.choice([None, Some(Stamp(5))]).unwrap();
            let expected = if self.one_in(5) {
                false_belief
            } else {
                current
            };
            let change = Change {
                expected,
                write: match self.rng.u8(..9) {
                    0 => Write::Nothing,
                    1 => Write::Delete,
                    2..6 if expected.is_some() => Write::Append(self.body(is_big)),
                    _ => Write::Put(self.body(is_big)),
                },
                group: self.rng.u32(..groups),
                reserve: self.one_in(2),
                key,
            };
            commit.changes.push(change);
        }
        for _ in 0..if is_big { groups } else { self.rng.u32(..4) } {
            commit.history.push(HistoryEntry {
                group: self.rng.u32(..=groups),
                shelf: self.rng.u8(if is_big { 5 } else { 0 }..SHELVES as u8),
                bytes: self.body(is_big),
            });
        }
    }

    fn body(&mut self, is_short: bool) -> Arc<[u8]> {
        match is_short {
            true => [self.rng.u8(..); 100].into(),
            false => self.bytes().into(),
        }
    }

    /// Sometimes none, and sometimes more than one notification of PostgreSQL holds.
    fn bytes(&mut self) -> Vec<u8> {
        let length = self.rng.choice([0, 0, 1, 1, 20, 20, 300, 20_000]).unwrap();
        let mut bytes = vec![0; length];
        if !self.one_in(4) {
            self.rng.fill(&mut bytes);
        }
        bytes
    }

    /// From less than a round trip to more than the longest reservation.
    fn span(&mut self) -> Duration {
        let most = self.rng.choice([500, 5000, 50_000, 700_000]).unwrap();
        Duration::from_micros(self.rng.u64(..most))
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }
}
