//! Many calls in one request.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    params::{AcquireParams, ReleaseParams, RenewParams},
    problem::Problem,
    replies::{Grant, SetGrant},
};
use crate::lock::{Key, Keys};

/// The most calls in one batch.
pub const MAX_CALLS: usize = 1000;

/// One call of a batch: its `op`, a `key` or `keys`, and the parameters of that route.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Call {
    /// What to do.
    #[serde(flatten)]
    #[schema(inline)]
    pub op: Op,
    /// What to do it to.
    #[serde(flatten)]
    #[schema(inline)]
    pub target: Target,
}

/// What a call does.
#[derive(Debug, Clone, Serialize, ToSchema)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Op {
    /// Takes the keys. It cannot `wait`.
    Acquire(AcquireParams),
    /// Renews a lease.
    Renew(RenewParams),
    /// Releases a lease, or forces.
    Release(ReleaseParams),
}

/// One key, or a set. A grant has the shape that goes with it.
#[derive(Debug, Clone, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    /// One key.
    #[schema(value_type = String)]
    Key(Key),
    /// A set.
    #[schema(value_type = Vec<String>)]
    Keys(Vec<Key>),
}

impl Target {
    /// Its keys.
    pub fn keys(&self) -> Keys {
        match self {
            Self::Key(key) => [key.clone()].into(),
            Self::Keys(keys) => keys.as_slice().into(),
        }
    }

    /// How many keys it has.
    pub fn key_count(&self) -> usize {
        match self {
            Self::Key(_) => 1,
            Self::Keys(keys) => keys.len(),
        }
    }
}

/// What a call would have got as a request of its own.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CallReply<Body> {
    /// The HTTP status.
    pub status: u16,
    /// The body. Null for a 204.
    #[schema(required, inline)]
    pub body: Option<Body>,
}

/// A grant or an error.
#[derive(Debug, Clone, Serialize, ToSchema)]
#[serde(untagged)]
pub enum CallBody {
    /// For a `key`.
    Grant(Grant),
    /// For `keys`.
    SetGrant(SetGrant),
    /// With a status of 400 or more.
    Problem(Box<Problem>),
}
