//! What a host can ask for.

use std::time::Duration;

use latchd::{
    api::{EventParams, HistoryParams, ListParams},
    client::Options,
    lock::{Invalid, Key, Lease, Mode, Owner},
};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Request {
    Lock(LockRequest),
    Inspect {
        key: Key,
        waiters: Option<bool>,
    },
    History(HistoryParams),
    List(ListParams),
    Force {
        key: Key,
        fence: Option<u64>,
        reason: Option<String>,
    },
    Events(EventParams),
}

#[derive(Deserialize)]
pub struct LockRequest {
    pub keys: Vec<String>,
    pub options: HostOptions,
    /// Whether the host wants to be told of a loss without asking.
    pub watch: bool,
}

/// Every option of an acquire passes through here, under the API's name for it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostOptions {
    ttl: Option<Millis>,
    wait: Option<Millis>,
    owner: Option<Owner>,
    mode: Option<Mode>,
    limit: Option<u32>,
    min_hold: Option<Millis>,
    fail_open: Option<bool>,
    lease: Option<Lease>,
    pick: Option<u32>,
    priority: Option<i32>,
    supersede: Option<bool>,
    weight: Option<u32>,
    max_hold: Option<Millis>,
}

#[derive(Deserialize)]
struct Millis(u64);

impl Request {
    pub fn parse(json: &str) -> Result<Self, Invalid> {
        serde_json::from_str(json).or_else(|_| Self::parse_naming_the_fault(json))
    }

    /// Keeping track of the place takes time, so it is done only for a request that is known to be bad.
    fn parse_naming_the_fault(json: &str) -> Result<Self, Invalid> {
        // Through a `Value`, whose errors have no line and column.
        let value: serde_json::Value = serde_json::from_str(json)
            .map_err(|_| Invalid("some text is not valid Unicode".into()))?;
        serde_path_to_error::deserialize(value).map_err(|error| {
            let name = error.path().iter().next_back().map(ToString::to_string);
            Invalid(format!("`{}`: {}", name.unwrap_or_default(), error.inner()))
        })
    }
}

impl HostOptions {
    pub fn with_default_owner(self, owner: Option<Owner>) -> Options {
        let duration = |Millis(millis)| Duration::from_millis(millis);
        Options {
            ttl: self.ttl.map(duration),
            wait: self.wait.map(duration),
            owner: self.owner.or(owner),
            mode: self.mode,
            limit: self.limit,
            min_hold: self.min_hold.map(duration),
            fail_open: self.fail_open == Some(true),
            lease: self.lease,
            pick: self.pick,
            priority: self.priority,
            supersede: self.supersede == Some(true),
            weight: self.weight,
            max_hold: self.max_hold.map(duration),
        }
    }
}
