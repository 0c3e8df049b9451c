//! Records in this process's memory, in the order of their keys.

use std::{collections::BTreeMap, ops::Bound};

use super::contract::{PAGE_BYTES, Page, Stored};
use crate::lock::Key;

/// The records of one partition.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Table {
    records: BTreeMap<Key, Stored>,
    bytes: usize,
}

impl Table {
    /// The record of `key`.
    pub fn get(&self, key: &Key) -> Option<&Stored> {
        self.records.get(key)
    }

    /// Every record, in order.
    pub fn records(&self) -> impl Iterator<Item = (&Key, &Stored)> {
        self.records.iter()
    }

    /// Replaces or removes a record.
    pub fn set(&mut self, key: Key, stored: Option<Stored>) {
        let key_bytes = key.len();
        let size = |stored: &Stored| key_bytes + stored.body.size() + 2 * size_of::<u64>();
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
        let mut found = self
            .records
            .range::<str, _>((start, Bound::Unbounded))
            .take_while(|(key, _)| key.starts_with(prefix))
            .map(|(key, stored)| (key.clone(), stored.clone()));
        let (mut records, mut bytes) = (Vec::new(), 0);
        while records.len() < limit
            && bytes < PAGE_BYTES
            && let Some((key, stored)) = found.next()
        {
            bytes += stored.body.size();
            records.push((key, stored));
        }
        let last_before_more = found.next().and(records.last());
        Page {
            cursor: last_before_more.map(|(key, _)| key.to_string()),
            records,
        }
    }
}
