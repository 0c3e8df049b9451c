//! A grant, as the client keeps it.

use std::time::Duration;

use super::clock::Moment;
use crate::{api::Term, lock::Key};

/// A lease, as last granted or renewed.
#[derive(Debug, Clone)]
pub struct Held {
    /// The keys, without duplicates. With `pick`, those that were taken.
    pub keys: Vec<Key>,
    /// The fence of each key, in the same order. `None` if degraded.
    pub fences: Vec<Option<u64>>,
    /// The lease and its term.
    pub term: Term,
    /// The lease lasts at least until then, whatever any wall clock shows.
    pub deadline: Moment,
    /// As the acquire asked. A renewal does not know it.
    pub max_hold: Option<Duration>,
}
