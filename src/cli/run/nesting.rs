//! A `run` inside a `run`. If it queued for a key that the outer one holds, each would wait for the other.

use std::{collections::BTreeMap, process::Command, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    api::Code,
    cli::exit::{self, Exit},
    client::{Client, Error, Guard, Moment, Options},
    lock::{Key, Lease, Mode},
};

const VARIABLE: &str = "LATCHD_OUTER_RUNS";

/// What the `run`s around this process have taken, the outermost first.
#[derive(Default, Serialize, Deserialize)]
pub struct OuterRuns(Vec<OuterRun>);

#[derive(Serialize, Deserialize)]
struct OuterRun {
    keys: Vec<Key>,
    lease: Lease,
    ttl: Duration,
    limit: Option<u32>,
}

impl OuterRuns {
    pub fn inherited() -> Self {
        let text = std::env::var(VARIABLE).unwrap_or_default();
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// Adds this `run`'s own lease.
    pub fn push(&mut self, guard: &Guard, limit: Option<u32>) {
        self.0.push(OuterRun {
            keys: guard.held().keys.clone(),
            lease: guard.held().term.lease.clone(),
            ttl: guard.ttl(),
            limit,
        });
    }

    pub fn pass_to(&self, command: &mut Command) {
        command.env(
            VARIABLE,
            serde_json::to_string(self).expect("it always encodes"),
        );
    }

    /// Takes out of `keys` those that an outer `run` holds strongly enough, and returns guards for them.
    pub async fn borrow(
        &self,
        client: &Client,
        keys: &mut Vec<Key>,
        wanted: &Options,
    ) -> Result<Vec<Guard>, Exit> {
        let mut borrowed = Vec::new();
        let mut permits = Permits::default();
        for outer in &self.0 {
            let Some(guard) = outer.guard_if_held(client, keys, wanted).await? else {
                continue;
            };
            let held = guard.held();
            match (held.term.mode, wanted.limit) {
                (Mode::Shared, Some(limit)) => permits.count(&held.keys, outer.limit, limit)?,
                (Mode::Exclusive, Some(_)) => {
                    let why = "holds it exclusively, and --limit needs a permit of its own";
                    return Err(deadlock(&held.keys[0], why));
                }
                (Mode::Shared, None) if wanted.mode != Some(Mode::Shared) => {
                    let why = "holds it only shared; make the outer one exclusive";
                    return Err(deadlock(&held.keys[0], why));
                }
                (_, None) => {
                    keys.retain(|key| !held.keys.contains(key));
                    borrowed.push(guard);
                }
            }
        }
        Ok(borrowed)
    }
}

impl OuterRun {
    /// Asks the service, because a daemon keeps its environment long after the `run` has ended.
    async fn guard_if_held(
        &self,
        client: &Client,
        keys: &[Key],
        wanted: &Options,
    ) -> Result<Option<Guard>, Error> {
        let mut common = self.keys.clone();
        common.retain(|key| keys.contains(key));
        if common.is_empty() {
            return Ok(None);
        }
        let give_up = Moment::now() + wanted.wait.unwrap_or_default();
        loop {
            let error = match client.guard_borrowed(&common, &self.lease, self.ttl).await {
                Ok(guard) => return Ok(Some(guard)),
                Err(error) => error,
            };
            match error.code() {
                Some(Code::NotHeld) => return Ok(None),
                Some(Code::StoreUnavailable) if wanted.fail_open => return Ok(None),
                _ if matches!(error, Error::Unavailable { .. }) && !give_up.has_passed() => {}
                _ => return Err(error),
            }
        }
    }
}

/// For each key, how many permits the outer `run`s have, and the lowest limit on it.
#[derive(Default)]
struct Permits(BTreeMap<Key, (u32, u32)>);

impl Permits {
    /// Counts one more on each of `keys`, and fails if that leaves none for this `run`.
    fn count(
        &mut self,
        keys: &[Key],
        outer_limit: Option<u32>,
        own_limit: u32,
    ) -> Result<(), Exit> {
        for key in keys {
            let (taken, limit) = self.0.entry(key.clone()).or_insert((0, own_limit));
            *taken += 1;
            *limit = outer_limit.unwrap_or(u32::MAX).min(*limit);
            if taken >= limit {
                return Err(deadlock(key, "holds its last permit; raise --limit"));
            }
        }
        Ok(())
    }
}

fn deadlock(key: &Key, why: &str) -> Exit {
    let message = format!("waiting for {key:?} would never end: an outer `latchd run` {why}");
    Exit {
        code: Some(Code::LeaseMismatch),
        ..Exit::new(exit::BUSY, message)
    }
}
