//! Bodies that tell their connection when they are done with.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, Incoming, SizeHint};

use super::activity::{Activity, Busy};

/// Tells the connection once it has been read to its end.
pub struct RequestBody {
    body: Incoming,
    activity: Arc<Activity>,
}

impl RequestBody {
    pub fn wrap(body: Incoming, activity: &Arc<Activity>) -> Body {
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

/// Keeps the connection busy until it is sent. For an event stream, that is long after its
/// handler has returned.
///
/// It gives hyper one chunk at a time, since that would pile up 128 KiB for a client that does not read.
pub struct ReplyBody {
    body: Body,
    busy: Busy,
}

impl ReplyBody {
    pub fn new(body: Body, busy: Busy) -> Self {
        Self { body, busy }
    }
}

impl HttpBody for ReplyBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        ready!(self.busy.activity().poll_flushed(context));
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if !self.body.is_end_stream() {
            self.busy.activity().note_unflushed();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
