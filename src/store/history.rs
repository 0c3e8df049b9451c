//! A partition's history in this process's memory.

use std::collections::{BTreeMap, VecDeque};

use super::contract::{HistoryPage, SHELVES, Stored};

/// About what it takes to write an entry down, beside its bytes.
const ENTRY_OVERHEAD: usize = 24;

/// The last entries of each shelf.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct History {
    shelves: [VecDeque<Stored>; SHELVES],
    last: [u64; SHELVES],
    shelf_size: u16,
    bytes: usize,
}

impl History {
    /// What is to be kept of `saved`, which is keyed by shelf and number.
    pub(super) fn restored(saved: BTreeMap<(u8, u64), Stored>, shelf_size: u16) -> Self {
        let mut history = Self::default();
        for ((shelf, number), stored) in saved {
            let position = usize::from(shelf);
            if history.last[position] + 1 != number {
                history.trim(position, 0);
                history.last[position] = number - 1;
            }
            history.push(shelf, stored, shelf_size);
        }
        history
    }

    /// Adds an entry under its shelf's next number, and drops what no longer fits.
    pub(super) fn push(&mut self, shelf: u8, stored: Stored, shelf_size: u16) {
        let shelf = usize::from(shelf);
        self.shelf_size = shelf_size;
        self.trim(shelf, shelf_size.saturating_sub(1).into());
        self.bytes += stored.body.size() + ENTRY_OVERHEAD;
        self.shelves[shelf].push_back(stored);
        self.last[shelf] += 1;
    }

    /// As [`Store::history`](super::Store::history).
    pub fn page(&self, after: [u64; SHELVES], limit: usize) -> HistoryPage {
        let entries = self.after(after).take(limit);
        HistoryPage {
            last: self.last,
            entries: entries
                .map(|(shelf, number, stored)| (shelf, number, stored.clone()))
                .collect(),
        }
    }

    /// The entries with numbers above `after`, shelf by shelf.
    pub(super) fn after(&self, after: [u64; SHELVES]) -> impl Iterator<Item = (u8, u64, &Stored)> {
        (0..SHELVES).flat_map(move |shelf| {
            let (entries, last) = (&self.shelves[shelf], self.last[shelf]);
            let count = last.saturating_sub(after[shelf]).min(entries.len() as u64);
            (last - count + 1..)
                .zip(entries.range(entries.len() - count as usize..))
                .map(move |(number, stored)| (shelf as u8, number, stored))
        })
    }

    /// The highest number on each shelf.
    pub(super) fn last(&self) -> [u64; SHELVES] {
        self.last
    }

    /// As the last commit with an entry had it.
    pub(super) fn shelf_size(&self) -> u16 {
        self.shelf_size
    }

    /// About how many bytes it takes to write every entry down.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    fn trim(&mut self, shelf: usize, keep: usize) {
        let entries = &mut self.shelves[shelf];
        for old in entries.drain(..entries.len().saturating_sub(keep)) {
            self.bytes -= old.body.size() + ENTRY_OVERHEAD;
        }
    }
}
