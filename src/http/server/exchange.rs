//! Hands one request to the middleware, and tells the connection how it goes.

use std::{convert::Infallible, sync::Arc};

use axum::http::{HeaderValue, Request, Response, Version, header};
use futures_util::TryFutureExt;
use hyper::body::Incoming;

use super::{
    activity::Activity,
    bodies::{ReplyBody, RequestBody},
};
use crate::http::middleware::Stack;

pub fn exchange<S: Stack>(
    mut stack: S,
    activity: &Arc<Activity>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<ReplyBody>, Infallible>> + use<S> {
    let busy = activity.begin_request(request.version() == Version::HTTP_2);
    let request = request.map(|body| RequestBody::wrap(body, activity));
    stack.call(request).map_ok(|mut response| {
        if busy.activity().is_body_unread() {
            // hyper closes such a connection, but finds that out too late to tell the client.
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(header::CONNECTION, close);
        }
        response.map(|body| ReplyBody::new(body, busy))
    })
}
