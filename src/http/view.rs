//! The service's answers, in the shapes that go over the wire.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::Response,
};
use serde::Serialize;

use crate::{
    api::{self, CallBody, Target, Timestamp},
    lock::{self, Claim, Ending, Key, StoreTime},
    service::{Grant, KeyState},
};

/// Unlike axum's `Json`, it ends with a line end, so that a shell's prompt starts on a line of its own.
pub fn json(status: StatusCode, body: &impl Serialize) -> Response {
    let mut bytes = Vec::with_capacity(320);
    serde_json::to_writer(&mut bytes, body).expect("replies always encode");
    bytes.push(b'\n');
    let mut response = Response::new(bytes.into());
    *response.status_mut() = status;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    response
}

/// A grant, in the shape that goes with what was asked for.
pub fn grant(target: Target, grant: &Grant) -> CallBody {
    let term = term(grant);
    match target {
        Target::Key(key) => {
            let fence = Some(fence(grant));
            CallBody::Grant(api::Grant { key, fence, term })
        }
        Target::Keys(mut keys) => {
            let fences = fences(grant);
            if fences.len() < keys.len() {
                keys.retain(|key| fences.contains_key(key));
            }
            CallBody::SetGrant(api::SetGrant { keys, fences, term })
        }
    }
}

/// The grant that `fail_open` makes up, without the store.
pub fn degraded_grant(target: Target, claim: Claim) -> CallBody {
    let pick = claim.pick;
    let term = degraded_term(claim);
    match target {
        Target::Key(key) => {
            let fence = None;
            CallBody::Grant(api::Grant { key, fence, term })
        }
        Target::Keys(mut keys) => {
            keys.truncate(pick.unwrap_or(keys.len()));
            let fences = keys.iter().map(|key| (key.clone(), None)).collect();
            CallBody::SetGrant(api::SetGrant { keys, fences, term })
        }
    }
}

/// Times are rounded down, so that a client never counts on more than it has.
fn term(grant: &Grant) -> api::Term {
    let holder = &grant.holders[0].1;
    let ends = grant
        .holders
        .iter()
        .map(|(_, holder)| holder.expires_at)
        .fold(holder.expires_at, StoreTime::min);
    api::Term {
        lease: holder.lease.clone(),
        mode: holder.mode,
        owner: holder.owner.clone(),
        ttl_ms: millis(grant.left),
        waited_ms: millis(grant.waited),
        expires_at: timestamp(ends, grant.ahead_of_wall),
        degraded: false,
    }
}

fn degraded_term(claim: Claim) -> api::Term {
    let ttl = claim.ttl.duration();
    api::Term {
        lease: claim.lease,
        mode: claim.mode,
        owner: claim.owner,
        ttl_ms: millis(ttl),
        waited_ms: 0,
        expires_at: Timestamp(SystemTime::now() + ttl),
        degraded: true,
    }
}

/// The fence of a grant of one key.
fn fence(grant: &Grant) -> u64 {
    let (_, holder) = &grant.holders[0];
    holder.fence.get()
}

fn fences(grant: &Grant) -> BTreeMap<Key, Option<u64>> {
    grant
        .holders
        .iter()
        .map(|(key, holder)| (key.clone(), Some(holder.fence.get())))
        .collect()
}

pub fn state(state: &KeyState) -> api::LockState {
    let holders = holders(state);
    let waiter = |waiter: &lock::Waiter| api::Waiter {
        owner: waiter.owner.clone(),
        mode: waiter.mode,
        priority: waiter.priority.into(),
        waited_ms: millis(state.now.since(waiter.ticket.arrival())),
    };
    api::LockState {
        key: state.key.clone(),
        locked: !holders.is_empty(),
        holders,
        waiting: state.waiting,
        waiters: state
            .waiters
            .as_ref()
            .map(|waiters| waiters.iter().map(waiter).collect()),
    }
}

pub fn holders(state: &KeyState) -> Vec<api::Holder> {
    let view = |holder: &lock::Holder| api::Holder {
        owner: holder.owner.clone(),
        mode: holder.mode,
        fence: holder.fence.get(),
        ttl_ms: millis(holder.next_change().since(state.now)),
        acquired_at: timestamp(holder.acquired_at, state.ahead_of_wall),
        renewed_at: timestamp(holder.renewed_at, state.ahead_of_wall),
        expires_at: timestamp(holder.next_change(), state.ahead_of_wall),
        limit: holder.limit,
        weight: holder.extras.weight,
        ended: holder.ended,
    };
    state.holders.iter().map(view).collect()
}

pub fn past_lease(ending: &Ending) -> api::PastLease {
    api::PastLease {
        key: ending.key.clone(),
        fence: ending.fence.get(),
        owner: ending.owner.clone(),
        mode: ending.mode,
        acquired_at: wall_timestamp(ending.acquired_at),
        ended_at: wall_timestamp(ending.ended_at),
        end: ending.end,
        by: ending.by.as_deref().map(String::from),
        reason: ending.reason.as_deref().map(String::from),
    }
}

/// For a moment on the store's wall clock.
pub fn wall_timestamp(time: StoreTime) -> Timestamp {
    Timestamp(UNIX_EPOCH + time.since(StoreTime::ZERO))
}

fn timestamp(time: StoreTime, ahead_of_wall: i64) -> Timestamp {
    wall_timestamp(time.shifted(-ahead_of_wall))
}

fn millis(span: Duration) -> u64 {
    span.as_millis() as u64
}
