//! Copies everything that is live to the end of the log, a step at a time.

use super::row;
use crate::store::{contract::SHELVES, model::Model};

/// How far a copy has come.
pub struct Rewrite {
    /// The last key copied, until every record is.
    cursor: Option<String>,
    /// The last number copied of each shelf.
    copied: [u64; SHELVES],
    /// Later entries are written after the copy's start anyway.
    until: [u64; SHELVES],
}

impl Rewrite {
    pub fn start(model: &Model) -> Self {
        Self {
            cursor: Some(String::new()),
            copied: [0; SHELVES],
            until: model.history().last(),
        }
    }

    /// Adds up to `count` records, and as many entries of the history. Says whether that was all.
    pub fn step(&mut self, model: &Model, count: usize, entries: &mut Vec<u8>) -> bool {
        if let Some(cursor) = &self.cursor {
            let page = model.table().scan("", cursor, count);
            for (key, stored) in &page.records {
                row::put(entries, key, stored);
            }
            self.cursor = page.cursor;
        }
        let history = model.history();
        for (shelf, number, stored) in history.after(self.copied).take(count) {
            let position = usize::from(shelf);
            if number < self.until[position] {
                self.copied[position] = number;
            } else {
                self.copied[position] = u64::MAX;
            }
            row::put_history(entries, (shelf, number, stored), history.shelf_size());
        }
        self.cursor.is_none() && history.after(self.copied).next().is_none()
    }
}
