//! Hands one request to the middleware, and tells the connection how it goes.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{
    body::{Body, Bytes, HttpBody},
    http::{HeaderValue, Request, Response, Version, header},
};
use futures_util::TryFutureExt;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};

use super::activity::{Activity, Busy};
use crate::http::middleware::Stack;

pub fn exchange<S: Stack>(
    mut stack: S,
    activity: &Arc<Activity>,
    request: Request<Incoming>,
) -> impl Future<
    Output = Result<
        Response<impl HttpBody<Data = Bytes, Error = axum::Error> + use<S>>,
        Infallible,
    >,
> + use<S> {
    let busy = activity.begin_request(request.version() == Version::HTTP_2);
    let request = request.map(|body| RequestBody::wrap(body, activity));
    stack.call(request).map_ok(|mut response| {
        if busy.activity().is_body_unread() {
            // hyper closes such a connection, but finds that out too late to tell the client.
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(header::CONNECTION, close);
        }
        response.map(|body| busy_until_sent(body, busy))
    })
}

/// An event stream is sent long after its handler has returned.
fn busy_until_sent(body: Body, busy: Busy) -> impl HttpBody<Data = Bytes, Error = axum::Error> {
    // The closure changes nothing. It only owns `busy`, which is then dropped with the body.
    body.map_err(move |error| {
        let _owned = &busy;
        error
    })
}

/// Tells the connection once it has been read to its end.
struct RequestBody {
    body: Incoming,
    activity: Arc<Activity>,
}

impl RequestBody {
    fn wrap(body: Incoming, activity: &Arc<Activity>) -> Body {
        if body.is_end_stream() {
            return Body::empty();
        }
        activity.set_body_unread(true);
        let activity = activity.clone();
        Body::new(Self { body, activity })
    }
}

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if frame.is_none() {
            self.activity.set_body_unread(false);
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
