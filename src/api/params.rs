//! The parameters of each route. A field here is at once parsed, documented and sent by the client.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{span::Span, timestamp::Timestamp};
use crate::lock::{Key, Lease, Mode, Owner};

/// The parameters of an acquire.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
pub struct AcquireParams {
    /// How long the lease lasts: `100ms` to `30d`. The default is `30s`.
    #[param(value_type = Option<String>, example = "10m")]
    #[schema(value_type = Option<String>, example = "10m")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Span>,
    /// How long to queue if the key is taken: up to `1h`. The default is not at all.
    #[param(value_type = Option<String>, example = "5s")]
    #[schema(value_type = Option<String>, example = "5s")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Span>,
    /// From a waiter's 409 or 503: takes the old place in the queue again, on any node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
    /// The lease's id and secret. Name it, and the request is safe to repeat. Make up a new one each time:
    /// callers that send the same one are one holder, and do not exclude each other. The default is a new UUID.
    #[param(value_type = Option<String>, pattern = "^[A-Za-z0-9_-]{16,128}$", example = "6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3")]
    #[schema(value_type = Option<String>, pattern = "^[A-Za-z0-9_-]{16,128}$")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
    /// Free text of up to 1 KiB that everyone can read: who, why, or a leader's address.
    #[param(value_type = Option<String>, example = "worker-1")]
    #[schema(value_type = Option<String>, example = "worker-1")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// `exclusive`, the default, or `shared`.
    #[param(inline)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// Makes it a semaphore: shared, with at most this many holders. The lowest limit on the key applies.
    #[param(minimum = 1)]
    #[schema(minimum = 1)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
    /// Keeps the key taken this long after the grant, even if the lease ends sooner: up to `30d`.
    #[param(value_type = Option<String>)]
    #[schema(value_type = Option<String>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_hold: Option<Span>,
    /// If the store cannot be reached, answer 200 with a degraded grant that excludes nobody.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fail_open: Option<bool>,
    /// With `keys`: take any this many of them, the earliest in the list that are free. The default is all.
    #[param(minimum = 1)]
    #[schema(minimum = 1)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pick: Option<u32>,
    /// A waiter with a higher one is served first. It never ends a lease. The default is 0.
    #[param(minimum = -1000, maximum = 1000)]
    #[schema(minimum = -1000, maximum = 1000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// When this request queues, the earlier waiters on its keys that also set it get 409 `superseded`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub supersede: Option<bool>,
    /// With `limit`: count as this many holders. The default is 1.
    #[param(minimum = 1)]
    #[schema(minimum = 1)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u32>,
    /// No term or renewal reaches past this long after the grant: `100ms` to `30d`.
    #[param(value_type = Option<String>)]
    #[schema(value_type = Option<String>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_hold: Option<Span>,
    /// If `wait` runs out, keep the place for 1 s, for the next try. The default is true with a `ticket`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_place: Option<bool>,
}

/// The parameters of a renewal.
#[derive(Debug, Clone, Serialize, Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
pub struct RenewParams {
    /// The lease, from the grant.
    #[param(value_type = String, example = "6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3")]
    #[schema(value_type = String, example = "6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3")]
    pub lease: Lease,
    /// The least time to leave: `100ms` to `30d`. The default is the lease's last `ttl`.
    #[param(value_type = Option<String>, example = "10m")]
    #[schema(value_type = Option<String>, example = "10m")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Span>,
}

/// The parameters of a release or a force.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
pub struct ReleaseParams {
    /// The lease, from the grant. Needed unless `force` is true.
    #[param(value_type = Option<String>, example = "6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3")]
    #[schema(value_type = Option<String>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
    /// Only `0`, which lifts what is left of the grant's `min_hold`.
    #[param(value_type = Option<String>)]
    #[schema(value_type = Option<String>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_hold: Option<Span>,
    /// Ends other people's leases. It needs the role `admin`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force: Option<bool>,
    /// With `force`: end only the holder with this fence, which makes the request safe to repeat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence: Option<u64>,
    /// With `force`: why, in up to 1 KiB. The history and the holder's 410 show it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// The parameters of an inspect.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct InspectParams {
    /// Also show the first 100 waiters, in order.
    pub waiters: Option<bool>,
}

/// The parameters of a list.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListParams {
    /// Only keys that start with this, such as `orders/`.
    pub prefix: Option<String>,
    /// Only keys that have this text anywhere, whatever its case.
    pub contains: Option<String>,
    /// Only keys that have waiters.
    pub contended: Option<bool>,
    /// The most keys on a page. The default is 100.
    #[param(minimum = 1, maximum = 1000, example = 100)]
    pub page_size: Option<u32>,
    /// From the previous page.
    pub cursor: Option<String>,
}

/// The parameters of the history.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct HistoryParams {
    /// Only the leases of this key.
    #[param(value_type = Option<String>)]
    pub key: Option<Key>,
    /// Only those of the keys that start with this.
    pub prefix: Option<String>,
    /// Only those that were held at this moment, such as `2027-01-02T14:02:00Z`.
    #[param(value_type = Option<String>, format = DateTime)]
    pub at: Option<Timestamp>,
    /// The most leases on a page. The default is 100.
    #[param(minimum = 1, maximum = 1000, example = 100)]
    pub page_size: Option<u32>,
    /// From the previous page.
    pub cursor: Option<String>,
}

/// What a client's event stream follows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct EventParams {
    /// Follow one key. The stream then opens with its `state`.
    pub key: Option<Key>,
    /// Follow the keys that start with this. With neither parameter, all keys.
    pub prefix: Option<String>,
}

/// The same parameters, for a set of keys.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct WithKeys<Params> {
    /// The keys. Duplicates merge.
    #[schema(value_type = Vec<String>, min_items = 1, example = json!(["accounts/1", "accounts/2"]))]
    pub keys: Vec<Key>,
    // A doc comment here would nest one `allOf` in another, which client generators do not follow.
    #[serde(flatten)]
    #[schema(inline)]
    pub(crate) params: Params,
}
