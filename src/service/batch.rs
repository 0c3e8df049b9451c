//! The records and the answers that ride on one commit.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::request::{Refusal, Request, RequestId};
use crate::{
    lock::{Draft, Holder, Key, Micros},
    store::Stored,
};

/// Each source of work stops adding to a batch after this much, so that it takes about a millisecond.
pub const BATCH_SIZE: usize = 1000;

/// Positions in [`Batch::edits`], one for each key of a request.
pub type Edits = SmallVec<[usize; 2]>;

#[derive(Default)]
pub struct Batch {
    pub kind: Kind,
    /// When it was drawn up, on the node's clock.
    pub sent: Micros,
    /// A time that the store's clock had reached by then.
    pub now: Micros,
    /// It was drawn up during the grace, so it may only put back and renew.
    pub recovering: bool,
    /// Its events go out as notes, and come back in order with those of the other nodes.
    pub publishes_events: bool,
    /// How many leases it would add.
    pub granted: usize,
    pub holders_read: usize,
    pub edits: Vec<Edit>,
    pub index: HashMap<Key, usize>,
    pub decisions: Vec<Decision>,
}

#[derive(Default, Clone, Copy, PartialEq)]
pub enum Kind {
    #[default]
    Requests,
    /// No changes: it asks for the store's state.
    Probe,
    /// A probe with nothing else in flight, so its receipt can safely begin a recovery.
    Rejoin,
}

/// One key's part in a batch.
pub struct Edit {
    pub key: Key,
    /// The record that the draft started from.
    pub read: Option<Stored>,
    /// The record to write, once the draft is final.
    pub body: Option<std::sync::Arc<[u8]>>,
    pub draft: Draft,
    /// Other nodes keep a copy, and should hear of a change.
    pub concerns_others: bool,
    /// An earlier edit whose fate this one shares, or its own position.
    pub group: usize,
}

/// An answer that stands if the compares of its edits hold.
pub struct Decision {
    pub edits: Edits,
    pub outcome: Outcome,
}

pub enum Outcome {
    /// The request is answered.
    Final(Box<Request>, Ruling),
    /// A waiter has a place.
    Queued(RequestId),
    /// A standby is at the head of all its lines, and stays there.
    Standing(RequestId),
}

pub enum Ruling {
    Granted {
        holders: SmallVec<[Holder; 1]>,
        repeat: bool,
    },
    Ready {
        repeat: bool,
        fresh: bool,
    },
    /// The edit at this position is in the way.
    Locked(usize),
    Refused(Refusal),
    States,
    Done,
}

impl Batch {
    /// About how much work it is, in units of one plain request.
    pub fn size(&self) -> usize {
        self.edits.len().max(self.decisions.len()).max(self.granted) + self.holders_read / 16
    }

    /// Notes a decision. The records of a set win or lose together.
    pub fn decide(&mut self, edits: Edits, outcome: Outcome) {
        if let Some(root) = edits.iter().map(|edit| self.group_of(*edit)).min() {
            for edit in &edits {
                let group = self.group_of(*edit);
                self.edits[group].group = root;
                self.edits[*edit].group = root;
            }
        }
        self.decisions.push(Decision { edits, outcome });
    }

    /// The first edit among those that share the fate of `edit`.
    pub fn group_of(&self, mut edit: usize) -> usize {
        while self.edits[edit].group != edit {
            edit = self.edits[edit].group;
        }
        edit
    }

    pub fn draft(&mut self, edit: usize) -> &mut Draft {
        &mut self.edits[edit].draft
    }
}
