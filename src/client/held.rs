//! A grant, as the client keeps it.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;

use super::clock::Moment;
use crate::{
    api::{Term, Timestamp},
    lock::{Key, Lease, Mode, Owner},
};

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

/// The grant of a key or of a set. It spells out [`Term`], as `flatten` is slow to read.
#[derive(Deserialize)]
pub struct AnyGrant {
    key: Option<Key>,
    fence: Option<u64>,
    #[serde(default)]
    keys: Vec<Key>,
    #[serde(default)]
    fences: BTreeMap<Key, Option<u64>>,
    lease: Lease,
    mode: Mode,
    owner: Option<Owner>,
    ttl_ms: u64,
    waited_ms: u64,
    expires_at: Timestamp,
    degraded: bool,
}

impl AnyGrant {
    /// The term is counted from when the request was `sent`, which is before it began.
    pub fn into_held(self, sent: Moment) -> Held {
        let fence_of = |key| self.fences.get(key).copied().flatten();
        let (fences, keys) = match self.key {
            Some(key) => (vec![self.fence], vec![key]),
            None => (self.keys.iter().map(fence_of).collect(), self.keys),
        };
        Held {
            keys,
            fences,
            deadline: sent + Duration::from_millis(self.waited_ms + self.ttl_ms),
            max_hold: None,
            term: Term {
                lease: self.lease,
                mode: self.mode,
                owner: self.owner,
                ttl_ms: self.ttl_ms,
                waited_ms: self.waited_ms,
                expires_at: self.expires_at,
                degraded: self.degraded,
            },
        }
    }
}
