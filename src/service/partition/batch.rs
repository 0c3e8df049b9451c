//! The records and the decisions that ride on one commit.

use foldhash::{HashMap, HashMapExt};

use crate::{
    lock::{Account, Draft, Holders, Key, NodeTime, NotHeld, Positions, Set, StoreTime, Waiter},
    service::{
        answer::{Answer, Refusal, Success},
        request::{Request, RequestId},
        tally::Tally,
    },
    store::{Stored, Write},
};

/// Each source of work stops adding to a batch after this much, which takes a millisecond or two.
pub const BATCH_SIZE: usize = 1000;
/// About what each kind of work takes, in nanoseconds. A plain request is a key, a job and a lease.
const PLAIN_REQUEST: usize = KEY + JOB + LEASE;
const KEY: usize = 1000;
const KEY_BYTE: usize = 4;
const JOB: usize = 100;
const LEASE: usize = 500;
const HOLDER_IN_RECORD: usize = 20;
const HOLDER_IN_JOB: usize = 5;
const HOLDER_IN_ANSWER: usize = 50;

/// `drafts` and `edits` have one item for each key, at the same position.
#[derive(Default)]
pub struct Batch {
    /// When it was drawn up.
    pub sent: NodeTime,
    /// A time that the store's clock had reached by then.
    pub now: StoreTime,
    pub audience: Audience,
    pub bulk: Bulk,
    pub drafts: Vec<Draft>,
    pub edits: Vec<Edit>,
    pub decisions: Vec<(Positions, Decision)>,
    positions: HashMap<Key, usize>,
    new_leases: Tally,
    /// About how many nanoseconds it takes.
    work: usize,
}

/// Who has streams for a batch's events.
#[derive(Default, PartialEq)]
pub enum Audience {
    #[default]
    Nobody,
    ThisNode,
    /// They go out as notes, and come back in order with those of the other nodes.
    AllNodes,
}

/// What a batch has done about bulk work.
#[derive(Default, Clone, Copy)]
pub enum Bulk {
    /// There was none.
    #[default]
    None,
    Passed,
    Taken,
}

/// How one key's draft relates to the store.
pub struct Edit {
    /// The record that the draft started from, which the store must still have.
    pub read: Option<Stored>,
    /// What to put in its place, once the draft is final.
    pub write: Write,
    /// Other nodes keep a copy, and should hear of a change.
    pub concerns_others: bool,
    /// Ask for a reservation if the compare fails.
    pub reserve: bool,
    /// An earlier position that wins or loses together with this one, or its own.
    group: usize,
}

/// What happens to a request if the compares of its keys hold.
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every decision is an answer"
)]
pub enum Decision {
    /// It gets this answer.
    Answer(Box<Request>, Provisional),
    /// It has a place in line.
    Queue(RequestId),
    /// It is told that it could have its keys, and stays in line.
    StandBy(RequestId),
}

/// An answer that still lacks what only the receipt can tell.
pub enum Provisional {
    Granted {
        holders: Holders,
        repeat: bool,
    },
    /// The key at this position is in the way.
    Locked(usize),
    /// The state of the only key, and its first waiters if they were asked for.
    State(Option<Vec<Waiter>>),
    Complete(Answer),
}

impl Provisional {
    pub fn success(success: Success) -> Self {
        Self::Complete(Ok(success))
    }

    pub fn refusal(refusal: Refusal) -> Self {
        Self::Complete(Err(refusal))
    }

    /// The answer with a lease that was there already.
    pub fn repeat(result: Result<Holders, NotHeld>) -> Self {
        match result {
            Ok(holders) => Self::Granted {
                holders,
                repeat: true,
            },
            Err(not_held) => Self::refusal(not_held.into()),
        }
    }
}

impl Batch {
    pub fn new(sent: NodeTime, now: StoreTime, capacity: usize) -> Self {
        Self {
            sent,
            now,
            drafts: Vec::with_capacity(capacity),
            edits: Vec::with_capacity(capacity),
            decisions: Vec::with_capacity(capacity),
            positions: HashMap::with_capacity(capacity),
            ..Self::default()
        }
    }

    pub fn position(&self, key: &Key) -> Option<usize> {
        self.positions.get(key).copied()
    }

    /// Adds the draft of a key that is not in the batch yet, and returns its position.
    pub fn add(
        &mut self,
        draft: Draft,
        read: Option<Stored>,
        concerns_others: bool,
        reserve: bool,
    ) -> usize {
        let position = self.drafts.len();
        self.work +=
            KEY + KEY_BYTE * draft.key().len() + HOLDER_IN_RECORD * draft.record().holders.len();
        self.positions.insert(draft.key().clone(), position);
        self.drafts.push(draft);
        self.edits.push(Edit {
            read,
            write: Write::Nothing,
            concerns_others,
            reserve,
            group: position,
        });
        position
    }

    pub fn set<'a>(&'a mut self, positions: &'a [usize]) -> Set<'a> {
        Set::new(&mut self.drafts, positions)
    }

    /// Notes a decision. The keys of a request win or lose together.
    pub fn decide(&mut self, positions: Positions, decision: Decision) {
        let groups = positions.iter().map(|position| self.group_of(*position));
        let first = groups.min().expect("a request has a key");
        for &position in &positions {
            let group = self.group_of(position);
            self.edits[group].group = first;
            self.edits[position].group = first;
        }
        if let Decision::Answer(_, answer) = &decision {
            self.count_answer(answer, positions[0]);
        }
        self.decisions.push((positions, decision));
    }

    /// Notes that the rules are put to work on the keys at `positions`.
    pub fn count_job(&mut self, positions: &[usize]) {
        let work = |position: &usize| JOB + HOLDER_IN_JOB * self.holders_at(*position);
        self.work += positions.iter().map(work).sum::<usize>();
    }

    /// Notes tentative holds on this many `keys`, which no answer shows.
    pub fn count_holds(&mut self, account: Option<Account>, keys: usize) {
        self.new_leases.add(account, keys);
    }

    /// Notes that this many bytes have been decoded.
    pub fn count_bytes(&mut self, bytes: usize) {
        self.work += bytes;
    }

    /// The first position among those that win or lose together with `position`.
    pub fn group_of(&self, mut position: usize) -> usize {
        while self.edits[position].group != position {
            position = self.edits[position].group;
        }
        position
    }

    /// The requests that it would answer.
    pub fn requests(&mut self) -> impl Iterator<Item = &mut Request> {
        self.decisions
            .iter_mut()
            .filter_map(|(_, decision)| match decision {
                Decision::Answer(request, _) => Some(&mut **request),
                Decision::Queue(_) | Decision::StandBy(_) => None,
            })
    }

    /// How many leases it would add.
    pub fn new_leases(&self) -> &Tally {
        &self.new_leases
    }

    /// About how much work it is, in units of one plain request.
    pub fn size(&self) -> usize {
        self.work / PLAIN_REQUEST
    }

    fn count_answer(&mut self, answer: &Provisional, first: usize) {
        self.work += match answer {
            Provisional::Granted { holders, repeat } => {
                let holder = &holders[0].1;
                if !repeat {
                    self.new_leases.add(holder.extras.account, holders.len());
                }
                holders.len() * (LEASE + holder.owner.as_deref().map_or(0, str::len))
            }
            Provisional::Locked(position) => HOLDER_IN_ANSWER * self.holders_at(*position),
            Provisional::State(_) => HOLDER_IN_ANSWER * self.holders_at(first),
            Provisional::Complete(_) => 0,
        };
    }

    fn holders_at(&self, position: usize) -> usize {
        self.drafts[position].record().holders.len()
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};
    use crate::lock::Record;

    #[test]
    fn sets_that_share_a_key_win_or_lose_together() {
        let mut batch = Batch::default();
        for name in ["a", "b", "c", "d"] {
            batch.add(
                Draft::new(key(name), Record::default(), NODE, START),
                None,
                false,
                false,
            );
        }
        batch.decide([1, 3].into(), Decision::Queue(1));
        batch.decide([3, 0].into(), Decision::Queue(2));
        assert_eq!(
            [0, 1, 2, 3].map(|position| batch.group_of(position)),
            [0, 0, 2, 0]
        );
    }
}
