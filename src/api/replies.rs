//! The bodies of successful replies.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::timestamp::Timestamp;
use crate::lock::{End, Key, Lease, Mode, Owner};

/// A lease on one key.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({
    "key": "orders/42", "fence": 1798872471000123_u64, "lease": "6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3",
    "mode": "exclusive", "owner": "worker-1", "ttl_ms": 600000, "waited_ms": 0,
    "expires_at": "2027-01-02T06:57:51.000Z", "degraded": false
}))]
pub struct Grant {
    /// The key.
    #[schema(value_type = String)]
    pub key: Key,
    /// Higher than that of every earlier grant of this key. Null if degraded.
    #[schema(required)]
    pub fence: Option<u64>,
    /// The lease and its term.
    #[serde(flatten)]
    pub term: Term,
}

/// One lease on a set of keys.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({
    "keys": ["accounts/1", "accounts/2"],
    "fences": {"accounts/1": 1798872471000123_u64, "accounts/2": 1798872471000123_u64},
    "lease": "6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3", "mode": "exclusive", "owner": "worker-1",
    "ttl_ms": 600000, "waited_ms": 0, "expires_at": "2027-01-02T06:57:51.000Z", "degraded": false
}))]
pub struct SetGrant {
    /// The keys, without duplicates. With `pick`, those that were taken.
    #[schema(value_type = Vec<String>)]
    pub keys: Vec<Key>,
    /// The fence of each key. Null if degraded.
    #[schema(value_type = BTreeMap<String, Option<u64>>)]
    pub fences: BTreeMap<Key, Option<u64>>,
    /// The lease and its term.
    #[serde(flatten)]
    pub term: Term,
}

/// What every grant says of its lease.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Term {
    /// The holder's secret, for renewing and releasing.
    #[schema(value_type = String)]
    pub lease: Lease,
    /// Alone, or beside other shared holders.
    pub mode: Mode,
    /// As given.
    #[schema(required, value_type = Option<String>)]
    pub owner: Option<Owner>,
    /// The time left. The lease lasts at least `waited_ms + ttl_ms` from when the request was sent.
    pub ttl_ms: u64,
    /// How long the request waited.
    pub waited_ms: u64,
    /// When the term ends by the store's clock, which need not be yours.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
    /// The store was unreachable and `fail_open` was set, so this lease excludes nobody.
    pub degraded: bool,
}

/// Someone who has a key.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Holder {
    /// As given.
    #[schema(required, value_type = Option<String>)]
    pub owner: Option<Owner>,
    /// Alone, or beside other shared holders.
    pub mode: Mode,
    /// The fence of its grant.
    pub fence: u64,
    /// The time left: of its term or, once that has ended, of its `min_hold`.
    pub ttl_ms: u64,
    /// When it was granted.
    #[schema(value_type = String, format = DateTime)]
    pub acquired_at: Timestamp,
    /// When it was last renewed, or else granted.
    #[schema(value_type = String, format = DateTime)]
    pub renewed_at: Timestamp,
    /// When the time left runs out.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
    /// The most holders that it tolerates, if it has a limit.
    #[schema(required)]
    pub limit: Option<u32>,
    /// How many holders it counts as.
    #[serde(default = "one")]
    #[schema(required)]
    pub weight: u32,
    /// The lease is over, and only its `min_hold` is left.
    #[serde(default)]
    #[schema(required)]
    pub ended: bool,
}

/// A server of version 0.1 knows no weights.
fn one() -> u32 {
    1
}

/// Someone who is queued for a key.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Waiter {
    /// As given.
    #[schema(required, value_type = Option<String>)]
    pub owner: Option<Owner>,
    /// As given.
    pub mode: Mode,
    /// As given.
    pub priority: i32,
    /// How long ago it first asked.
    pub waited_ms: u64,
}

/// One key, taken or free.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({
    "key": "orders/42", "locked": true, "waiting": 2,
    "holders": [{
        "owner": "worker-1", "mode": "exclusive", "fence": 1798872471000123_u64, "ttl_ms": 591500,
        "acquired_at": "2027-01-02T06:47:51.000Z", "renewed_at": "2027-01-02T06:47:51.000Z",
        "expires_at": "2027-01-02T06:57:51.000Z", "limit": null, "weight": 1, "ended": false
    }]
}))]
pub struct LockState {
    /// The key.
    #[schema(value_type = String)]
    pub key: Key,
    /// Whether it has a holder.
    pub locked: bool,
    /// Its holders, the earliest first.
    pub holders: Vec<Holder>,
    /// How many are queued for it, on all nodes.
    pub waiting: u64,
    /// With `waiters=true`: the first 100 of them, in order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiters: Option<Vec<Waiter>>,
}

/// One page of taken keys.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({"cursor": null, "locks": [{
    "key": "orders/42", "locked": true, "waiting": 2,
    "holders": [{
        "owner": "worker-1", "mode": "exclusive", "fence": 1798872471000123_u64, "ttl_ms": 591500,
        "acquired_at": "2027-01-02T06:47:51.000Z", "renewed_at": "2027-01-02T06:47:51.000Z",
        "expires_at": "2027-01-02T06:57:51.000Z", "limit": null, "weight": 1, "ended": false
    }]
}]}))]
pub struct LockPage {
    /// In no promised order. A page can be short, or empty, and still not be the last.
    pub locks: Vec<LockState>,
    /// For the next page. Null on the last.
    #[schema(required)]
    pub cursor: Option<String>,
}

/// A lease that has ended.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PastLease {
    /// The key.
    #[schema(value_type = String)]
    pub key: Key,
    /// The fence of its grant.
    pub fence: u64,
    /// As given.
    #[schema(required, value_type = Option<String>)]
    pub owner: Option<Owner>,
    /// Alone, or beside other shared holders.
    pub mode: Mode,
    /// When it was granted.
    #[schema(value_type = String, format = DateTime)]
    pub acquired_at: Timestamp,
    /// When it ended.
    #[schema(value_type = String, format = DateTime)]
    pub ended_at: Timestamp,
    /// How.
    pub end: End,
    /// The name of the token that forced it.
    #[schema(required)]
    pub by: Option<String>,
    /// Why it was forced, or that it reached its `max_hold`.
    #[schema(required)]
    pub reason: Option<String>,
}

/// One page of the history.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({"cursor": null, "leases": [{
    "key": "orders/42", "fence": 1798872471000123_u64, "owner": "worker-1", "mode": "exclusive",
    "acquired_at": "2027-01-02T06:47:51.000Z", "ended_at": "2027-01-02T06:48:03.500Z",
    "end": "forced", "by": "on-call", "reason": "the worker hangs"
}]}))]
pub struct HistoryPage {
    /// The latest first.
    pub leases: Vec<PastLease>,
    /// For the next page. Null on the last.
    #[schema(required)]
    pub cursor: Option<String>,
}

/// The data of the events `acquired`, `released`, `expired` and `forced`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct LockEvent {
    /// The key.
    #[schema(value_type = String)]
    pub key: Key,
    /// The fence of the grant that began or ended.
    pub fence: u64,
    /// Its owner.
    #[schema(required, value_type = Option<String>)]
    pub owner: Option<Owner>,
    /// When, by the store's clock. A server of version 0.1 does not say.
    #[schema(required, value_type = String, format = DateTime)]
    pub at: Option<Timestamp>,
}

/// A token, as the server knows it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({"name": "shop", "role": "lock", "prefixes": ["orders/"]}))]
pub struct Identity {
    /// Its name. On a server without tokens, `anonymous`.
    pub name: String,
    /// `read`, `lock` or `admin`.
    pub role: String,
    /// It covers the keys that start with one of these. The empty one covers all.
    pub prefixes: Vec<String>,
}

/// A node that is well.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({"status": "ready", "store_id": "5e0c71a9b3d2"}))]
pub struct Health {
    /// `up` or `ready`.
    pub status: String,
    /// From `/readyz`: the store's id. Nodes that share their locks show the same one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store_id: Option<String>,
}
