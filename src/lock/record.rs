//! Everything that is stored about one key, and its encoding.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    holder::Holder,
    memory::Grave,
    names::NodeId,
    queue::Delegate,
    time::{Stamp, StoreTime},
};

/// The state of one key. A key with an empty record is not stored at all.
///
/// The encoding follows the order of the fields here and in the types within, so they must not
/// change. It grows by sections at its end instead, each a tag and some bytes. A node skips a
/// section that it does not know if the tag is from 128 up, and otherwise leaves the record alone.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The leases, in the order of their fences.
    pub holders: SmallVec<[Holder; 1]>,
    /// One entry for each node that has waiters.
    pub queue: Vec<Delegate>,
    /// Leases that must not be written back. Only a recovery leaves these.
    pub graves: Vec<Grave>,
}

const FIRST_OPTIONAL_TAG: u8 = 128;

/// Stored bytes that are not a record.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a latchd record")]
pub struct Unreadable;

impl Record {
    /// The bytes to store.
    pub fn encode(&self) -> Vec<u8> {
        let buffer = Vec::with_capacity(64 + 128 * self.holders.len());
        postcard::to_extend(self, buffer).expect("a record has no part that fails to encode")
    }

    /// Reads bytes that the store wrote with `stamp` at the time `at`.
    pub fn decode(bytes: &[u8], stamp: Stamp, at: StoreTime) -> Result<Self, Unreadable> {
        let (mut record, mut sections) =
            postcard::take_from_bytes::<Self>(bytes).or(Err(Unreadable))?;
        while !sections.is_empty() {
            match postcard::take_from_bytes::<(u8, &[u8])>(sections) {
                Ok(((FIRST_OPTIONAL_TAG.., _), rest)) => sections = rest,
                _ => return Err(Unreadable),
            }
        }
        record.settle(stamp, at);
        // An empty record is never stored, so such bytes only look like a free key.
        let is_sound = !record.is_empty() && record.holders.iter().all(Holder::is_in_range);
        is_sound.then_some(record).ok_or(Unreadable)
    }

    /// Fills in what only the commit could tell: its stamp, and the store's time.
    pub fn settle(&mut self, stamp: Stamp, at: StoreTime) {
        self.holders
            .iter_mut()
            .for_each(|holder| holder.settle(stamp, at));
    }

    /// Whether there is nothing to store.
    pub fn is_empty(&self) -> bool {
        self.holders.is_empty() && self.queue.is_empty() && self.graves.is_empty()
    }

    /// The holders that `node` answers for.
    pub fn written_by(&self, node: NodeId) -> impl Iterator<Item = &Holder> {
        self.holders
            .iter()
            .filter(move |holder| holder.writer == node)
    }

    /// How many waiters the delegates stand for.
    pub fn waiting(&self) -> u64 {
        self.queue
            .iter()
            .map(|delegate| u64::from(delegate.line.count))
            .sum()
    }

    /// The delegate of `node`.
    pub fn delegate_of(&self, node: NodeId) -> Option<&Delegate> {
        self.queue.iter().find(|delegate| delegate.node == node)
    }

    /// Whether every node keeps a copy of this record.
    pub fn has_long_lease(&self) -> bool {
        self.holders.iter().any(Holder::is_long)
    }

    /// Whether a node other than `node` has a holder or a waiter in this record.
    pub fn concerns_others(&self, node: NodeId) -> bool {
        self.holders.iter().any(|holder| holder.writer != node)
            || self.queue.iter().any(|delegate| delegate.node != node)
    }

    /// When the stale check next has something to do.
    pub fn next_change(&self) -> Option<StoreTime> {
        let holders = self.holders.iter().map(Holder::next_change);
        let queue = self.queue.iter().map(|delegate| delegate.deadline);
        holders
            .chain(queue)
            .chain(self.graves.iter().map(|grave| grave.until))
            .min()
    }
}
