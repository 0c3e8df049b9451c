//! The id that a request has, for the log.

use std::convert::Infallible;

use axum::{extract::FromRequestParts, http::request::Parts};
use tower_http::request_id::RequestId;

use crate::http::middleware::{REQUEST_ID, new_request_id};

/// The request's own id, or the one that it was given if every request is logged.
pub struct GivenId(Option<RequestId>);

impl GivenId {
    /// A force is logged at any level, so a request that `forces` always needs an id.
    pub fn if_it(self, forces: bool) -> Option<RequestId> {
        forces.then(|| self.0.unwrap_or_else(new_request_id))
    }
}

impl<S: Sync> FromRequestParts<S> for GivenId {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(
            parts.headers.get(REQUEST_ID).cloned().map(RequestId::new),
        ))
    }
}
