//! What a node says to its store, and what it hears back.

use std::sync::Arc;

use crate::lock::{Key, Micros, NodeId, Record, Stamp, Unreadable};

/// A record as the store keeps it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stored {
    /// The stamp of its last write: its version, and the source of its newest fences.
    pub stamp: Stamp,
    /// The store's time at that write: the start of its newest terms.
    pub at: Micros,
    /// The encoded record.
    pub body: Arc<[u8]>,
}

impl Stored {
    /// The record within.
    pub fn decode(&self) -> Result<Record, Unreadable> {
        Record::decode(&self.body, self.stamp, self.at)
    }
}

/// What to do with a record whose compare holds.
#[derive(Debug, Clone)]
pub enum Write {
    /// Nothing: the compare alone confirms a read or a refusal.
    Nothing,
    /// Replace it.
    Put(Arc<[u8]>),
    /// Remove it.
    Delete,
}

/// One compare-and-swap.
#[derive(Debug, Clone)]
pub struct Change {
    /// Whose record.
    pub key: Key,
    /// The stamp that the record must have, or `None` if it must be absent.
    pub expected: Option<Stamp>,
    /// What to do then.
    pub write: Write,
    /// Changes with the same number win or lose together.
    pub group: u32,
    /// On a loss, keep the next write for this node, which keeps losing to nearer ones.
    pub reserve: bool,
}

/// How a commit stands to the grace that opens an epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    /// Refused during the grace.
    #[default]
    Normal,
    /// Only puts back and renews what the node knows, so it is welcome during the grace.
    Recovery,
    /// The same, and more write-backs follow, so the grace should go on.
    LongRecovery,
}

/// A batch of changes, with the beliefs that they rest on. If one is false, nothing is changed.
#[derive(Debug, Clone, Default)]
pub struct Commit {
    /// The sender.
    pub node: NodeId,
    /// The store's id as the sender knows it, or 0. A store that has lost its own takes it back.
    pub store_id: u64,
    /// The epoch that the sender knows, or 0.
    pub epoch: u64,
    /// End that epoch: the store's clock has stepped.
    pub restart: bool,
    /// The highest stamp that the sender has seen.
    pub seen: Stamp,
    /// The earliest time at which the commit may run.
    pub not_before: Micros,
    /// The time from which it may no longer run.
    pub not_after: Micros,
    /// How it stands to the grace.
    pub phase: Phase,
    /// The most grants in one record: how many stamps to set aside for fences.
    pub grants: u32,
    /// The sender has event streams open.
    pub watching: bool,
    /// `notes` holds the events, as it must while any node is watching.
    pub with_events: bool,
    /// How long a reservation lasts.
    pub reserve_for: Micros,
    /// The changes. With none, this is a probe of the store's state.
    pub changes: Vec<Change>,
    /// What to tell every node if the commit is applied. Empty for nothing.
    pub notes: Vec<u8>,
}

impl Commit {
    /// Whether any change is more than a compare.
    pub fn writes(&self) -> bool {
        self.changes
            .iter()
            .any(|change| !matches!(change.write, Write::Nothing))
    }
}

/// The state of a partition as a whole, after a commit.
#[derive(Debug, Clone, Default)]
pub struct Header {
    /// Tells this store from others.
    pub store_id: u64,
    /// Changes, at random, whenever records may have been lost.
    pub epoch: u64,
    /// The epoch whose records this one began with, or 0 for none.
    pub previous_epoch: u64,
    /// The last stamp among those records.
    pub survived: Stamp,
    /// The highest stamp given out.
    pub last_stamp: Stamp,
    /// The store's time.
    pub now: Micros,
    /// When the epoch's grace ends.
    pub grace_until: Micros,
    /// Some node has event streams open.
    pub watched: bool,
    /// There is no room for new grants.
    pub full: bool,
    /// Notices do not get through, so nodes have to poll.
    pub mute: bool,
}

/// The answer to a commit.
#[derive(Debug, Clone, Default)]
pub struct Receipt {
    /// The partition's state.
    pub header: Header,
    /// The stamp of the writes, or `None` if the commit was refused for a false belief.
    pub stamp: Option<Stamp>,
    /// The changes whose compare failed, by index, each with the record that is there instead.
    pub lost: Vec<(usize, Option<Stored>)>,
}

/// The `notes` of an applied commit, as every node gets them.
#[derive(Debug, Clone)]
pub struct Notice {
    /// The commit's epoch.
    pub epoch: u64,
    /// Its stamp.
    pub stamp: Stamp,
    /// Its time.
    pub at: Micros,
    /// The groups that lost their compare, whose notes are void.
    pub lost_groups: Vec<u32>,
    /// The notes.
    pub notes: Vec<u8>,
}
