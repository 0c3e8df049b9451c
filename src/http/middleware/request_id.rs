//! Ids for the requests that are logged and brought none of their own.

use axum::http::{HeaderName, HeaderValue, Request};
use tower_http::request_id::{MakeRequestId, RequestId};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

#[derive(Clone)]
pub struct NewId;

impl MakeRequestId for NewId {
    fn make_request_id<B>(&mut self, _: &Request<B>) -> Option<RequestId> {
        Some(new_request_id())
    }
}

pub fn new_request_id() -> RequestId {
    let digits = format!("{:016x}", rand::random::<u64>());
    RequestId::new(HeaderValue::try_from(digits).expect("digits fit in a header"))
}
