//! What a node must put back when the store forgets.
//!
//! Most of that is in the cache. The rest is here all along: the leases that the node lately ended,
//! so that they do not come back, and those that a lost reply may have made its own.

use std::{collections::VecDeque, time::Duration};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;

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
    /// They are decoded only when their turn comes: with millions, the first must still leave at once.
    records: SmallVec<[Stored; 1]>,
    memories: Vec<Memory>,
}

impl Recovery {
    pub fn new(config: &Config) -> Self {
        Self {
            node: config.identity.id,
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
        for removal in &draft.effects().removals {
            self.remember(draft.key(), removal, Stamp::MAX);
        }
        self.give_up(draft.key());
    }

    /// Notes a draft, made from `read`, that may or may not have been committed.
    pub fn perhaps_committed(&mut self, draft: &Draft, read: &Stored) {
        // The lease may have lived on, so the removal must not undo any later version.
        for removal in &draft.effects().removals {
            self.remember(draft.key(), removal, removal.version.unwrap_or(read.stamp));
        }
        // If the write was made, the old writers of these have been told to forget them.
        for mut holder in holders_in(read).filter(|old| old.writer != self.node) {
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

    /// Works out what to write back, given the `lost` records.
    ///
    /// Every ended lease is among it, whatever the store has kept, as another node may still remember that lease.
    pub fn begin(&mut self, lost: impl Iterator<Item = (Key, Stored)>) {
        for owed in self.owed.values_mut() {
            owed.memories.clear();
        }
        for (key, stored) in lost {
            self.owed.entry(key).or_default().records.push(stored);
        }
        let ended = self.ended_brief.iter().chain(&self.ended_lasting);
        let gone = ended.map(|ended| (&ended.key, Memory::Gone(ended.fence, ended.version)));
        let taken_over = self
            .perhaps_taken_over
            .iter()
            .map(|(key, holder)| (key, Memory::Holder(holder.clone())));
        for (key, memory) in gone.chain(taken_over) {
            self.owed
                .entry(key.clone())
                .or_default()
                .memories
                .push(memory);
        }
        self.unsent = self.owed.keys().cloned().collect();
    }

    /// Forgets the leases that it knows, which other nodes have taken over.
    pub fn hand_over(&mut self) {
        self.owed.clear();
        self.perhaps_taken_over.clear();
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

    pub fn owes(&self, key: &Key) -> bool {
        self.owed.contains_key(key)
    }

    /// Whether it knows of a lease that the cache may not have.
    pub fn has_leases(&self) -> bool {
        !self.owed.is_empty() || !self.perhaps_taken_over.is_empty()
    }

    /// Merges into `draft` what is owed on its key.
    pub fn write_back(&self, draft: &mut Draft) {
        let Some(owed) = self.owed.get(draft.key()) else {
            return;
        };
        for memory in &owed.memories {
            draft.write_back(memory);
        }
        for holder in owed.records.iter().flat_map(holders_in) {
            draft.write_back(&Memory::Holder(holder));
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

fn holders_in(stored: &Stored) -> impl Iterator<Item = Holder> {
    stored
        .decode()
        .expect("only readable records are kept")
        .holders
        .into_iter()
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};
    use crate::lock::Record;

    #[test]
    fn a_lost_lease_comes_back_unless_this_node_has_ended_it() {
        let (mut recovery, stored) = (Recovery::new(&config()), held(NodeId(2), 1));
        let holders_put_back = |recovery: &mut Recovery| {
            recovery.begin([(key("k"), stored.clone())].into_iter());
            let mut draft =
                Draft::new(recovery.next_key().unwrap(), Record::default(), NODE, START);
            recovery.write_back(&mut draft);
            recovery.committed(&draft);
            assert_eq!(recovery.owed(), 0);
            draft.record().holders.len()
        };
        assert_eq!(holders_put_back(&mut recovery), 1);
        let mut release = Draft::new(key("k"), stored.decode().unwrap(), NODE, START);
        assert!(release.release(&claim(1).lease, false));
        recovery.committed(&release);
        assert_eq!(holders_put_back(&mut recovery), 0);
    }
}
