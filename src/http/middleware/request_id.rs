//! Ids for the requests that are logged and brought none of their own.

use axum::http::{HeaderName, HeaderValue, Request};
use tower_http::request_id::{MakeRequestId, RequestId};
use tracing::Level;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// Gives a request an id only if every request is logged.
#[derive(Clone)]
pub struct IdIfLogged;

impl MakeRequestId for IdIfLogged {
    fn make_request_id<B>(&mut self, _: &Request<B>) -> Option<RequestId> {
        tracing::enabled!(Level::DEBUG).then(new_request_id)
    }
}

pub fn new_request_id() -> RequestId {
    let digits = format!("{:016x}", rand::random::<u64>());
    RequestId::new(HeaderValue::try_from(digits).expect("digits fit in a header"))
}
