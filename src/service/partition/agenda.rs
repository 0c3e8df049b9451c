//! The order in which a batch takes on work, and how much of it.

use super::batch::{BATCH_SIZE, Batch};
use crate::service::lane::Lane::{self, Plain, Upkeep};

/// Where work comes from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    /// Requests that have not been decided.
    Inbox(Lane),
    /// Keys that have something to be written back.
    WriteBacks,
    /// Keys whose timer has gone off, or whose guess is in doubt.
    Looks,
    /// Keys that need a look when there is time.
    Backlog,
    /// One of those that can have much work, if it is its turn.
    Bulk,
    /// The head of the line for each key in the batch.
    Lines,
    /// Waiters whose lease has been granted through another request, that are to give up, or that were put off.
    News,
    /// Waiters whose `wait` has run out.
    Overdue,
}

use Source::*;

/// The lines come twice, since those who leave make way for others.
const WHILE_OPEN: &[Source] = &[
    Inbox(Upkeep),
    Inbox(Plain),
    WriteBacks,
    Looks,
    Bulk,
    Lines,
    News,
    Overdue,
    Lines,
    News,
];
const WHILE_RECOVERING: &[Source] = WHILE_OPEN.split_at(5).0;

pub struct Agenda {
    sources: &'static [Source],
    /// The size of the batch at which the current source has had its share.
    share_end: usize,
    /// What stands in for [`Source::Bulk`].
    pub bulk: Option<Source>,
}

impl Agenda {
    pub fn new(recovering: bool) -> Self {
        let sources = if recovering {
            WHILE_RECOVERING
        } else {
            WHILE_OPEN
        };
        Self {
            sources,
            share_end: BATCH_SIZE,
            bulk: None,
        }
    }

    pub fn source(&self) -> Option<Source> {
        let source = *self.sources.first()?;
        Some(self.bulk.filter(|_| source == Bulk).unwrap_or(source))
    }

    pub fn has_room(&self, batch: &Batch) -> bool {
        batch.size() < self.share_end
    }

    pub fn next_source(&mut self, batch: &Batch) {
        self.sources = &self.sources[1..];
        self.share_end = batch.size() + BATCH_SIZE;
    }
}
