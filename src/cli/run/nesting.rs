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
    weight: Option<u32>,
}

impl OuterRuns {
    pub fn inherited() -> Self {
        let text = std::env::var(VARIABLE).unwrap_or_default();
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// Adds this `run`'s own lease.
    pub fn push(&mut self, guard: &Guard, options: &Options) {
        self.0.push(OuterRun {
            keys: guard.held().keys.clone(),
            lease: guard.held().term.lease.clone(),
            ttl: guard.ttl(),
            limit: options.limit,
            weight: options.weight,
        });
    }

    pub fn pass_to(&self, command: &mut Command) {
        command.env(
            VARIABLE,
            serde_json::to_string(self).expect("it always encodes"),
        );
    }

    /// Takes out of `keys` those that an outer `run` holds strongly enough, and returns guards for them.
    /// They count towards what is `wanted` of a pool.
    pub async fn borrow(
        &self,
        client: &Client,
        keys: &mut Vec<Key>,
        wanted: &mut Options,
    ) -> Result<Vec<Guard>, Exit> {
        let mut borrowed = Vec::new();
        let mut permits = Permits::default();
        for outer in &self.0 {
            let Some(guard) = outer.guard_if_held(client, keys, wanted).await? else {
                continue;
            };
            let held = guard.held();
            // What a pool cannot have of an outer run's keys, it can have of its others.
            let has_others =
                |pick| keys.iter().filter(|key| !held.keys.contains(key)).count() >= pick as usize;
            let can_share = held.term.mode == Mode::Exclusive || wanted.mode == Some(Mode::Shared);
            match (held.term.mode, wanted.limit) {
                _ if (wanted.limit.is_some() || !can_share)
                    && wanted.pick.is_some_and(has_others) => {}
                (Mode::Shared, Some(limit)) => {
                    permits.count(&held.keys, outer, limit, wanted.weight)?
                }
                (Mode::Exclusive, Some(_)) => {
                    let why = "holds it exclusively, and --limit needs a permit of its own";
                    return Err(deadlock(&held.keys[0], why));
                }
                (Mode::Shared, None) if !can_share => {
                    let why = "holds it only shared; make the outer one exclusive";
                    return Err(deadlock(&held.keys[0], why));
                }
                (_, None) => {
                    keys.retain(|key| !held.keys.contains(key));
                    wanted.pick = wanted.pick.map(|pick| pick - held.keys.len() as u32);
                    if wanted.pick == Some(0) {
                        keys.clear();
                    }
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
        common.truncate(wanted.pick.map_or(usize::MAX, |pick| pick as usize));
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
    /// Counts those of `outer` on each of `keys`, and fails if that leaves too few for this `run`.
    fn count(
        &mut self,
        keys: &[Key],
        outer: &OuterRun,
        own_limit: u32,
        own_weight: Option<u32>,
    ) -> Result<(), Exit> {
        for key in keys {
            let (taken, limit) = self.0.entry(key.clone()).or_insert((0, own_limit));
            *taken += outer.weight.unwrap_or(1);
            *limit = outer.limit.unwrap_or(u32::MAX).min(*limit);
            if taken.saturating_add(own_weight.unwrap_or(1)) > *limit {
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
