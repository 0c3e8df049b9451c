//! What a node must be able to write back beyond its kept records: the leases that it lately
//! ended, so that they do not come back, and those that a lost reply may have made its own.

use std::collections::VecDeque;

use crate::lock::{Fence, Holder, Key, Memory, Micros, Removal, SECOND, Stamp};

/// How many ended leases a node remembers in each of its two lists.
const CAPACITY: usize = 65_536;

pub struct Ledger {
    /// Ended within a second of their grant. They are the most numerous and the least likely to
    /// be in a snapshot, so they must not push out the others.
    brief: VecDeque<Ended>,
    lasting: VecDeque<Ended>,
    taken_over: Vec<(Key, Holder)>,
    capacity: usize,
}

struct Ended {
    key: Key,
    fence: Fence,
    /// The newest version of the lease that has ended.
    version: Stamp,
    until: Micros,
}

impl Ledger {
    /// A ledger with its share of the node's capacity.
    pub fn new(shares: usize) -> Self {
        Self {
            brief: VecDeque::new(),
            lasting: VecDeque::new(),
            taken_over: Vec::new(),
            capacity: CAPACITY / shares,
        }
    }

    pub fn removed(&mut self, key: &Key, removal: &Removal, stamp: Stamp) {
        self.push(
            key,
            removal,
            Stamp::MAX,
            stamp < removal.fence.get() + SECOND,
        );
    }

    /// The lease may have lived on, so the removal must not undo what came after `read`.
    pub fn perhaps_removed(&mut self, key: &Key, removal: &Removal, read: Stamp) {
        self.push(key, removal, removal.version.unwrap_or(read), false);
    }

    /// If the write was made, the lease's old writer has been told to forget it.
    pub fn perhaps_taken_over(&mut self, key: &Key, holder: Holder) {
        self.taken_over.push((key.clone(), holder));
    }

    fn push(&mut self, key: &Key, removal: &Removal, version: Stamp, brief: bool) {
        if self.capacity == 0 {
            return;
        }
        let list = if brief {
            &mut self.brief
        } else {
            &mut self.lasting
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

    /// Drops what has run out in every copy of the store.
    pub fn forget(&mut self, now: Micros) {
        for list in [&mut self.brief, &mut self.lasting] {
            while list.pop_front_if(|ended| ended.until <= now).is_some() {}
        }
        self.taken_over
            .retain(|(_, holder)| holder.frees_at() > now);
    }

    /// What to write back into a store whose clock has stepped by `shift`. Every ended lease is
    /// among it, whatever the store has kept, as another node may still remember that lease.
    pub fn recall(&mut self, shift: i64) -> Vec<(Key, Memory)> {
        let mut memories = Vec::new();
        for ended in self.brief.iter_mut().chain(&mut self.lasting) {
            ended.until = ended.until.saturating_add_signed(shift);
            memories.push((ended.key.clone(), Memory::Gone(ended.fence, ended.version)));
        }
        for (key, holder) in &mut self.taken_over {
            holder.shift(shift);
            memories.push((key.clone(), Memory::Holder(holder.clone())));
        }
        memories
    }
}
