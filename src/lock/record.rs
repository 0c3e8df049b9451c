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
    /// How many bytes have been appended since it was last stored whole. A patch counts as at least a holder.
    #[serde(skip)]
    pub patched: usize,
}

/// What a draft has changed. It is appended to a large record, to save writing that again.
#[derive(Serialize, Deserialize)]
struct Patch<'a> {
    /// Those of the write before, which the store forgets.
    follows: (Stamp, StoreTime),
    /// The positions of the holders that have left, in the order in which they did.
    removed: Vec<usize>,
    /// Where each holder in `rest` then goes.
    positions: Vec<usize>,
    /// An encoded record, with only the holders that are new or changed.
    rest: &'a [u8],
}

/// One [`Extras`] for each holder.
const HOLDERS_TAG: u8 = 1;
/// One [`DelegateExtras`] for each delegate.
const DELEGATES_TAG: u8 = 2;
const BOARD_TAG: u8 = 3;
/// A [`Patch`]. Any number can follow the other sections.
const PATCH_TAG: u8 = 4;
const FIRST_OPTIONAL_TAG: u8 = 128;

const USUAL_HOLDER_BYTES: usize = 128;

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
        let buffer = Vec::with_capacity(64 + USUAL_HOLDER_BYTES * self.holders.len());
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

    /// The bytes that make this record of the one that it `follows`, unless most of it is new.
    pub(super) fn encode_patch(
        &self,
        follows: (Stamp, StoreTime),
        removed: Vec<usize>,
    ) -> Option<Vec<u8>> {
        let is_changed = |position: &usize| self.holders[*position].version.is_none();
        let positions: Vec<_> = (0..self.holders.len()).filter(is_changed).collect();
        if 2 * positions.len() > self.holders.len() {
            return None;
        }
        let rest = Self {
            holders: positions
                .iter()
                .map(|position| self.holders[*position].clone())
                .collect(),
            queue: self.queue.clone(),
            graves: self.graves.clone(),
            board: self.board.clone(),
            patched: 0,
        };
        let patch = Patch {
            follows,
            removed,
            positions,
            rest: &rest.encode(),
        };
        Some(append_section(Vec::new(), PATCH_TAG, &patch))
    }

    /// Reads bytes that the store wrote with `stamp` at the time `at`.
    pub fn decode(bytes: &[u8], stamp: Stamp, at: StoreTime) -> Result<Self, Unreadable> {
        let (record, sections) = postcard::take_from_bytes::<Self>(bytes).or(Err(Unreadable))?;
        record.followed_by(sections, stamp, at)
    }

    /// What becomes of it when the store appends `sections` with `stamp` at the time `at`.
    pub fn followed_by(
        mut self,
        sections: &[u8],
        stamp: Stamp,
        at: StoreTime,
    ) -> Result<Self, Unreadable> {
        // With none, any holder can be unsettled.
        let mut unsettled: Option<Vec<usize>> = None;
        for section in sections_in(sections) {
            match section? {
                (PATCH_TAG, bytes) => {
                    let patch: Patch = postcard::from_bytes(bytes).or(Err(Unreadable))?;
                    let (stamp, at) = patch.follows;
                    match unsettled {
                        Some(some) => some
                            .iter()
                            .for_each(|one| self.holders[*one].settle(stamp, at)),
                        None => self.settle(stamp, at),
                    }
                    self.apply(&patch)?;
                    self.patched += weight_of_patch(bytes);
                    unsettled = Some(patch.positions);
                }
                (tag, bytes) => self.read_section(tag, bytes)?,
            }
        }
        self.settle(stamp, at);
        // An empty record is never stored, so such bytes only look like a free key.
        let is_sound = !self.is_empty() && self.holders.iter().all(Holder::is_in_range);
        is_sound.then_some(self).ok_or(Unreadable)
    }

    /// Notes that `patch` has been appended, and has made it what it is.
    pub fn count_patch(&mut self, patch: &[u8]) {
        let sections = sections_in(patch).flatten();
        self.patched += sections
            .map(|(_, bytes)| weight_of_patch(bytes))
            .sum::<usize>();
    }

    /// Whether so much of what is stored is out of date that it should be stored whole again.
    pub fn is_bloated(&self) -> bool {
        let size =
            |holder: &Holder| USUAL_HOLDER_BYTES + holder.owner.as_deref().map_or(0, str::len);
        let least = USUAL_HOLDER_BYTES * self.holders.len();
        self.patched > 2 * least && self.patched > 2 * self.holders.iter().map(size).sum::<usize>()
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
        let is_foreign = |holder: &Holder| holder.writer != node || holder.has_moved();
        self.holders.iter().any(is_foreign)
            || self.queue.iter().any(|delegate| delegate.node != node)
    }

    fn apply(&mut self, patch: &Patch) -> Result<(), Unreadable> {
        let (mut rest, sections) =
            postcard::take_from_bytes::<Self>(patch.rest).or(Err(Unreadable))?;
        for section in sections_in(sections) {
            let (tag, bytes) = section?;
            rest.read_section(tag, bytes)?;
        }
        if patch.positions.len() != rest.holders.len() {
            return Err(Unreadable);
        }
        for &position in &patch.removed {
            self.holders.get(position).ok_or(Unreadable)?;
            self.holders.remove(position);
        }
        for (&position, holder) in patch.positions.iter().zip(rest.holders) {
            if position == self.holders.len() {
                self.holders.push(holder);
            } else {
                *self.holders.get_mut(position).ok_or(Unreadable)? = holder;
            }
        }
        (self.queue, self.graves, self.board) = (rest.queue, rest.graves, rest.board);
        Ok(())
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

fn weight_of_patch(section: &[u8]) -> usize {
    section.len().max(USUAL_HOLDER_BYTES)
}

fn sections_in(mut bytes: &[u8]) -> impl Iterator<Item = Result<(u8, &[u8]), Unreadable>> {
    std::iter::from_fn(move || {
        let all = Some(std::mem::take(&mut bytes)).filter(|all| !all.is_empty())?;
        let taken = postcard::take_from_bytes(all).or(Err(Unreadable));
        Some(taken.map(|(section, rest)| {
            bytes = rest;
            section
        }))
    })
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
