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
    lock::{Claim, Key, StoreTime},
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
        Target::Keys(keys) => {
            let fences = fences(grant);
            CallBody::SetGrant(api::SetGrant { keys, fences, term })
        }
    }
}

/// The grant that `fail_open` makes up, without the store.
pub fn degraded_grant(target: Target, claim: Claim) -> CallBody {
    let term = degraded_term(claim);
    match target {
        Target::Key(key) => {
            let fence = None;
            CallBody::Grant(api::Grant { key, fence, term })
        }
        Target::Keys(keys) => {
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
    api::LockState {
        key: state.key.clone(),
        locked: !holders.is_empty(),
        holders,
        waiting: state.waiting,
    }
}

pub fn holders(state: &KeyState) -> Vec<api::Holder> {
    let view = |holder: &crate::lock::Holder| api::Holder {
        owner: holder.owner.clone(),
        mode: holder.mode,
        fence: holder.fence.get(),
        ttl_ms: millis(holder.next_change().since(state.now)),
        acquired_at: timestamp(holder.acquired_at, state.ahead_of_wall),
        renewed_at: timestamp(holder.renewed_at, state.ahead_of_wall),
        expires_at: timestamp(holder.next_change(), state.ahead_of_wall),
    };
    state.holders.iter().map(view).collect()
}

fn timestamp(time: StoreTime, ahead_of_wall: i64) -> Timestamp {
    Timestamp(UNIX_EPOCH + time.shifted(-ahead_of_wall).since(StoreTime::ZERO))
}

fn millis(span: Duration) -> u64 {
    span.as_millis() as u64
}
