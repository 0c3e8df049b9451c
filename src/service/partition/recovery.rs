//! What a node must put back when the store forgets.
//!
//! Most of that is in the cache. The rest is here all along: the leases that the node lately ended,
//! so that they do not come back, and those that a lost reply may have made its own.

use std::{collections::VecDeque, time::Duration};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::config::Config;
use crate::{
    lock::{Draft, Fence, Holder, Key, Memory, NodeId, Removal, Stamp, StoreTime},
    store::Stored,
};

/// How many ended leases a node remembers in each of its two lists.
const CAPACITY: usize = 65_536;
const BRIEF: Duration = Duration::from_secs(1);

pub struct Recovery {
    node: NodeId,
    capacity: usize,
    /// Brief leases are the most numerous and the least likely to be in a snapshot, so they must
    /// not push out the others.
    ended_brief: VecDeque<Ended>,
    ended_lasting: VecDeque<Ended>,
    perhaps_taken_over: Vec<(Key, Holder)>,
    /// What has yet to be written back.
    owed: IndexMap<Key, Owed, RandomState>,
    /// The keys of `owed` that have not been in a batch yet.
    unsent: VecDeque<Key>,
}

struct Ended {
    key: Key,
    fence: Fence,
    /// The newest version of the lease that has ended.
    version: Stamp,
    until: StoreTime,
}

#[derive(Default)]
struct Owed {
    /// It is decoded only when its turn comes: with millions, the first must still leave at once.
    record: Option<(Stored, i64)>,
    memories: Vec<Memory>,
}

impl Recovery {
    pub fn new(config: &Config) -> Self {
        Self {
            node: config.node,
            capacity: if config.store.shared {
                CAPACITY / config.partitions
            } else {
                0
            },
            ended_brief: VecDeque::new(),
            ended_lasting: VecDeque::new(),
            perhaps_taken_over: Vec::new(),
            owed: IndexMap::default(),
            unsent: VecDeque::new(),
        }
    }

    /// Notes a draft that was committed.
    pub fn committed(&mut self, draft: &Draft) {
        for removal in draft.removals() {
            self.remember(draft.key(), removal, Stamp::MAX);
        }
        self.give_up(draft.key());
    }

    /// Notes a draft, made from `read`, that may or may not have been committed.
    pub fn perhaps_committed(&mut self, draft: &Draft, read: &Stored) {
        // The lease may have lived on, so the removal must not undo any later version.
        for removal in draft.removals() {
            self.remember(draft.key(), removal, removal.version.unwrap_or(read.stamp));
        }
        // If the write was made, the old writers of these have been told to forget them.
        let old_holders = read
            .decode()
            .expect("only readable records are kept")
            .holders;
        for mut holder in old_holders
            .into_iter()
            .filter(|old| old.writer != self.node)
        {
            if draft
                .record()
                .written_by(self.node)
                .any(|new| new.fence == holder.fence)
            {
                holder.writer = self.node;
                self.perhaps_taken_over.push((draft.key().clone(), holder));
            }
        }
    }

    /// Works out what to write back, given the `lost` records and a clock that has stepped by `shift`.
    ///
    /// Every ended lease is among it, whatever the store has kept, as another node may still remember that lease.
    pub fn begin(&mut self, lost: impl Iterator<Item = (Key, Stored)>, shift: i64) {
        for owed in self.owed.values_mut() {
            if let Some((_, earlier)) = &mut owed.record {
                *earlier += shift;
            }
            for memory in &mut owed.memories {
                if let Memory::Holder(holder) = memory {
                    holder.shift(shift);
                }
            }
        }
        for (key, stored) in lost {
            let owed = self.owed.entry(key).or_default();
            let earlier = owed.record.replace((stored, shift));
            owed.memories.extend(
                earlier
                    .iter()
                    .flat_map(|earlier| own_holders(earlier, self.node)),
            );
        }
        for ended in self.ended_brief.iter_mut().chain(&mut self.ended_lasting) {
            ended.until = ended.until.shifted(shift);
            let owed = self.owed.entry(ended.key.clone()).or_default();
            owed.memories.push(Memory::Gone(ended.fence, ended.version));
        }
        for (key, holder) in &mut self.perhaps_taken_over {
            holder.shift(shift);
            self.owed
                .entry(key.clone())
                .or_default()
                .memories
                .push(Memory::Holder(holder.clone()));
        }
        self.unsent = self.owed.keys().cloned().collect();
    }

    /// The next key that has something to be written back.
    pub fn next_key(&mut self) -> Option<Key> {
        std::iter::from_fn(|| self.unsent.pop_front()).find(|key| self.owed.contains_key(key))
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// How many keys have yet to be written back.
    pub fn owed(&self) -> usize {
        self.owed.len()
    }

    /// Merges into `draft` what is owed on its key.
    pub fn write_back(&self, draft: &mut Draft) {
        let Some(owed) = self.owed.get(draft.key()) else {
            return;
        };
        for memory in &owed.memories {
            draft.write_back(memory);
        }
        for memory in owed
            .record
            .iter()
            .flat_map(|record| own_holders(record, self.node))
        {
            draft.write_back(&memory);
        }
    }

    /// Owes nothing more on `key`.
    pub fn give_up(&mut self, key: &Key) {
        if !self.owed.is_empty() {
            self.owed.swap_remove(key);
        }
    }

    /// Drops what has run out in every copy of the store.
    pub fn tidy(&mut self, now: StoreTime) {
        for list in [&mut self.ended_brief, &mut self.ended_lasting] {
            while list.pop_front_if(|ended| ended.until <= now).is_some() {}
        }
        self.perhaps_taken_over
            .retain(|(_, holder)| holder.frees_at() > now);
        if self.owed.is_empty() {
            self.owed.shrink_to_fit();
            self.unsent = VecDeque::new();
        }
    }

    fn remember(&mut self, key: &Key, removal: &Removal, version: Stamp) {
        if self.capacity == 0 {
            return;
        }
        let list = if removal.age < BRIEF {
            &mut self.ended_brief
        } else {
            &mut self.ended_lasting
        };
        if list.len() == self.capacity {
            list.pop_front();
        }
        list.push_back(Ended {
            key: key.clone(),
            fence: removal.fence,
            version,
            until: removal.until,
        });
    }
}

fn own_holders((stored, shift): &(Stored, i64), node: NodeId) -> impl Iterator<Item = Memory> {
    let holders = stored
        .decode()
        .expect("only readable records are kept")
        .holders;
    holders
        .into_iter()
        .filter(move |holder| holder.writer == node)
        .map(|mut holder| {
            holder.shift(*shift);
            Memory::Holder(holder)
        })
}
