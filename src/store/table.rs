//! Records in this process's memory: the heart of the memory and file stores.

use std::{collections::BTreeMap, ops::Bound};

use super::{Commit, Header, Page, Receipt, Stored, Write};
use crate::lock::{Key, Micros, Stamp};

/// A partition in memory. The caller supplies the clock.
#[derive(Debug, Clone)]
pub struct Table {
    /// The partition's state.
    pub header: Header,
    records: BTreeMap<Key, Stored>,
    bytes: usize,
}

impl Table {
    /// An empty table.
    pub fn new(store_id: u64, epoch: u64) -> Self {
        Self {
            header: Header {
                store_id,
                epoch,
                ..Header::default()
            },
            records: BTreeMap::new(),
            bytes: 0,
        }
    }

    /// Runs a commit at the time `now`, and shows each write that it makes to `written`.
    pub fn apply(
        &mut self,
        commit: &Commit,
        now: Micros,
        mut written: impl FnMut(&Key, Option<&Stored>),
    ) -> Receipt {
        let header = &mut self.header;
        if commit.restart && commit.epoch == header.epoch {
            (header.previous_epoch, header.survived) = (header.epoch, header.last_stamp);
            header.epoch += 1;
        }
        header.now = now;
        header.last_stamp = header.last_stamp.max(commit.seen);
        if commit.epoch != header.epoch || !(commit.not_before..commit.not_after).contains(&now) {
            return Receipt {
                header: header.clone(),
                ..Receipt::default()
            };
        }

        let mut lost = Vec::new();
        for (index, change) in commit.changes.iter().enumerate() {
            let current = self.records.get(&change.key);
            if current.map(|stored| stored.stamp) != change.expected {
                lost.push((index, current.cloned()));
            }
        }
        let mut lost_groups: Vec<u32> = lost
            .iter()
            .map(|(index, _)| commit.changes[*index].group)
            .collect();
        lost_groups.sort_unstable();

        let stamp = now.max(self.header.last_stamp + 1);
        for change in commit
            .changes
            .iter()
            .filter(|change| lost_groups.binary_search(&change.group).is_err())
        {
            let stored = match &change.write {
                Write::Nothing => continue,
                Write::Put(body) => Some(Stored {
                    stamp,
                    at: now,
                    body: body.clone(),
                }),
                Write::Delete => None,
            };
            written(&change.key, stored.as_ref());
            self.set(change.key.clone(), stored);
            self.header.last_stamp = stamp + Stamp::from(commit.grants.saturating_sub(1));
        }
        Receipt {
            header: self.header.clone(),
            stamp: Some(stamp),
            lost,
        }
    }

    /// Replaces or removes a record with no compare.
    pub fn set(&mut self, key: Key, stored: Option<Stored>) {
        let key_bytes = key.len();
        let size = |stored: &Stored| key_bytes + stored.body.len() + 2 * size_of::<u64>();
        self.bytes += stored.as_ref().map_or(0, size);
        let old = match stored {
            Some(stored) => self.records.insert(key, stored),
            None => self.records.remove(&key),
        };
        self.bytes -= old.as_ref().map_or(0, size);
    }

    /// About how many bytes it takes to write every record down.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Up to `limit` records under `prefix`, in order. The cursor is the last key returned.
    pub fn scan(&self, prefix: &str, cursor: &str, limit: usize) -> Page {
        let start = if cursor < prefix {
            Bound::Included(prefix)
        } else {
            Bound::Excluded(cursor)
        };
        let range = self.records.range::<str, _>((start, Bound::Unbounded));
        let mut found = range.take_while(|(key, _)| key.starts_with(prefix));
        let records: Vec<_> = found
            .by_ref()
            .take(limit)
            .map(|(key, stored)| (key.clone(), stored.clone()))
            .collect();
        let cursor = found
            .next()
            .and(records.last())
            .map(|(key, _)| key.to_string());
        Page { records, cursor }
    }
}
