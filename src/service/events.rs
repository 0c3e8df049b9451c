//! What streams follow, and what they are told.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::answer::KeyState;
use crate::lock::{Event, Key, Stamp, StoreTime};

/// The keys that a stream follows, or whose history is asked for.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    /// One key.
    Key(Key),
    /// Those that start with any of these.
    Prefixes(Vec<String>),
}

impl Topic {
    /// Whether `key` is among them.
    pub fn covers(&self, key: &Key) -> bool {
        match self {
            Self::Key(own) => own == key,
            Self::Prefixes(prefixes) => prefixes
                .iter()
                .any(|prefix| key.starts_with(prefix.as_str())),
        }
    }
}

/// The start or the end of a lease, on any node.
#[derive(Debug)]
pub struct LockEvent {
    /// On which key.
    pub key: Key,
    /// What happened, with its real fence.
    pub event: Event,
    /// The stamp of its commit.
    pub stamp: Stamp,
    /// The time of its commit, by the store's wall clock.
    pub at: StoreTime,
    /// Its bytes on the wire, made once for all streams.
    pub rendered: OnceLock<Bytes>,
}

/// One item of a stream.
#[derive(Debug, Clone)]
pub enum Update {
    /// A lease began or ended.
    Lock(Arc<LockEvent>),
    /// The key as it is now.
    State(Box<KeyState>),
    /// Events may have been missed.
    Lagged,
    /// This node has lost its store, for this cause.
    StoreDown(Arc<str>),
    /// It has its store again.
    StoreUp,
}
