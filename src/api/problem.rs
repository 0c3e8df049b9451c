//! Errors, as RFC 9457 describes them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{replies::Holder, timestamp::Timestamp};
use crate::lock::{End, Key};

/// The stable name of an error.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    /// A bad key, parameter or body.
    InvalidRequest,
    /// No valid token.
    Unauthorized,
    /// A token without that right, or a foreign web page.
    Forbidden,
    /// No such route.
    NotFound,
    /// The route does not take that method.
    MethodNotAllowed,
    /// The key is taken, others are queued, or `wait` ran out.
    Locked,
    /// The lease holds the key in another mode, or only part of the set.
    LeaseMismatch,
    /// A later waiter with `supersede` has taken this one's place.
    Superseded,
    /// The lease was released while it waited.
    Withdrawn,
    /// The lease, or the forced fence, expired, was released or never was.
    NotHeld,
    /// The request is past a limit.
    TooLarge,
    /// The load is past a limit.
    LimitReached,
    /// The outcome is unknown: repeat the request.
    StoreUnavailable,
    /// The node is stopping: repeat the request on another.
    ShuttingDown,
}

impl Code {
    /// The HTTP status that goes with it.
    pub fn status(self) -> http::StatusCode {
        use http::StatusCode as Status;
        match self {
            Self::InvalidRequest => Status::BAD_REQUEST,
            Self::Unauthorized => Status::UNAUTHORIZED,
            Self::Forbidden => Status::FORBIDDEN,
            Self::NotFound => Status::NOT_FOUND,
            Self::MethodNotAllowed => Status::METHOD_NOT_ALLOWED,
            Self::Locked | Self::LeaseMismatch | Self::Superseded | Self::Withdrawn => {
                Status::CONFLICT
            }
            Self::NotHeld => Status::GONE,
            Self::TooLarge => Status::PAYLOAD_TOO_LARGE,
            Self::LimitReached => Status::TOO_MANY_REQUESTS,
            Self::StoreUnavailable | Self::ShuttingDown => Status::SERVICE_UNAVAILABLE,
        }
    }
}

/// The body of every error.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({
    "title": "Bad Request", "status": 400, "code": "invalid_request",
    "detail": "`ttl`: a duration needs a unit, as in `500ms`, `30s` or `2m`"
}))]
pub struct Problem {
    /// The name of the status.
    pub title: String,
    /// The HTTP status.
    pub status: u16,
    /// The stable name of the error.
    pub code: Code,
    /// The cause and the fix, for people.
    pub detail: String,
    /// The key that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub key: Option<Key>,
    /// With `locked`: who has the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holders: Option<Vec<Holder>>,
    /// For a waiter: send it with the next try to keep the place in the queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
    /// With `not_held`: how the lease ended, if the history has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<End>,
    /// With `end`: when.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
    /// With `end`: the name of the token that forced it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// With `end`: why it was forced, or that it reached its `max_hold`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// From `/readyz`: the store's id, if it has ever been reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store_id: Option<String>,
}

impl Problem {
    /// A problem with only a cause.
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        let (status, detail) = (code.status(), detail.into());
        let title = status.canonical_reason().unwrap_or_default().into();
        Self {
            title,
            status: status.as_u16(),
            code,
            detail,
            key: None,
            holders: None,
            ticket: None,
            end: None,
            ended_at: None,
            by: None,
            reason: None,
            store_id: None,
        }
    }
}
