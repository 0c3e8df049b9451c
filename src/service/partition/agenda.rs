//! The order in which a batch takes on work, and how much of it.

use super::batch::{BATCH_SIZE, Batch};

/// Where work comes from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    /// Requests that have not been decided.
    Inbox,
    /// Keys that have something to be written back.
    WriteBacks,
    /// Keys whose timer has gone off, or whose guess is in doubt.
    Looks,
    /// The head of the line for each key in the batch.
    Lines,
    /// Waiters whose lease has been granted through another request, that are to give up, or that were put off.
    News,
    /// Waiters whose `wait` has run out.
    Overdue,
}

use Source::*;

const WHILE_RECOVERING: &[Source] = &[Inbox, WriteBacks, Looks];
/// The lines come twice, since those who leave make way for others.
const WHILE_OPEN: &[Source] = &[Inbox, WriteBacks, Looks, Lines, News, Overdue, Lines, News];

pub struct Agenda {
    sources: &'static [Source],
    /// The size of the batch at which the current source has had its share.
    share_end: usize,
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
        }
    }

    pub fn source(&self) -> Option<Source> {
        self.sources.first().copied()
    }

    pub fn has_room(&self, batch: &Batch) -> bool {
        batch.size() < self.share_end
    }

    pub fn next_source(&mut self, batch: &Batch) {
        self.sources = &self.sources[1..];
        self.share_end = batch.size() + BATCH_SIZE;
    }
}
