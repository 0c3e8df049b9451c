//! Everything that is stored about one key, and its encoding.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use smallvec::SmallVec;

use super::{
    board::Board,
    claim::Priority,
    holder::{Extras, Holder},
    memory::Grave,
    names::NodeId,
    queue::{Delegate, Waiter},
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
    /// What the waiters are to be told.
    #[serde(skip)]
    pub board: Board,
}

/// One [`Extras`] for each holder.
const HOLDERS_TAG: u8 = 1;
/// One [`DelegateExtras`] for each delegate.
const DELEGATES_TAG: u8 = 2;
const BOARD_TAG: u8 = 3;
const FIRST_OPTIONAL_TAG: u8 = 128;

/// The parts of a delegate that are stored only if they are not the default.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct DelegateExtras {
    first: Priority,
    first_barrier: Priority,
    shown: Option<Vec<Waiter>>,
}

/// Stored bytes that are not a record.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a latchd record")]
pub struct Unreadable;

impl Record {
    /// The bytes to store.
    pub fn encode(&self) -> Vec<u8> {
        let buffer = Vec::with_capacity(64 + 128 * self.holders.len());
        let mut bytes = append(buffer, self);
        if self
            .holders
            .iter()
            .any(|holder| holder.extras != Extras::default())
        {
            let extras: Vec<_> = self.holders.iter().map(|holder| holder.extras).collect();
            bytes = append_section(bytes, HOLDERS_TAG, &extras);
        }
        let delegates = || self.queue.iter().map(DelegateExtras::of);
        if delegates().any(|extras| extras != DelegateExtras::default()) {
            bytes = append_section(bytes, DELEGATES_TAG, &delegates().collect::<Vec<_>>());
        }
        if !self.board.is_empty() {
            bytes = append_section(bytes, BOARD_TAG, &self.board);
        }
        bytes
    }

    /// Reads bytes that the store wrote with `stamp` at the time `at`.
    pub fn decode(bytes: &[u8], stamp: Stamp, at: StoreTime) -> Result<Self, Unreadable> {
        let (mut record, mut sections) =
            postcard::take_from_bytes::<Self>(bytes).or(Err(Unreadable))?;
        while !sections.is_empty() {
            let ((tag, section), rest) = postcard::take_from_bytes(sections).or(Err(Unreadable))?;
            record.read_section(tag, section)?;
            sections = rest;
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
        self.holders.is_empty()
            && self.queue.is_empty()
            && self.graves.is_empty()
            && self.board.is_empty()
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

    fn read_section(&mut self, tag: u8, section: &[u8]) -> Result<(), Unreadable> {
        match tag {
            HOLDERS_TAG => {
                for (holder, extras) in self.holders.iter_mut().zip(read::<Vec<_>>(section)?) {
                    holder.extras = extras;
                }
            }
            DELEGATES_TAG => {
                for (delegate, extras) in self
                    .queue
                    .iter_mut()
                    .zip(read::<Vec<DelegateExtras>>(section)?)
                {
                    extras.apply_to(delegate);
                }
            }
            BOARD_TAG => self.board = read(section)?,
            FIRST_OPTIONAL_TAG.. => {}
            _ => return Err(Unreadable),
        }
        Ok(())
    }
}

impl DelegateExtras {
    fn of(delegate: &Delegate) -> Self {
        Self {
            first: delegate.line.first.priority.0,
            first_barrier: delegate
                .line
                .first_barrier
                .map_or(0, |rank| rank.priority.0),
            shown: delegate.shown.clone(),
        }
    }

    fn apply_to(self, delegate: &mut Delegate) {
        delegate.line.first.priority.0 = self.first;
        if let Some(rank) = &mut delegate.line.first_barrier {
            rank.priority.0 = self.first_barrier;
        }
        delegate.shown = self.shown;
    }
}

fn append(bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("a record has no part that fails to encode")
}

fn append_section(bytes: Vec<u8>, tag: u8, section: &impl Serialize) -> Vec<u8> {
    append(bytes, &(tag, append(Vec::new(), section)))
}

fn read<T: DeserializeOwned>(section: &[u8]) -> Result<T, Unreadable> {
    postcard::from_bytes(section).or(Err(Unreadable))
}
