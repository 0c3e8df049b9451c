//! What a connection is doing, as its socket and its requests report it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use futures_util::task::AtomicWaker;
use tokio::sync::Notify;

use crate::awake::Vigil;

/// Each phase has its own time limit.
#[derive(Clone, Copy)]
pub enum Phase {
    /// The connection is new, or part of a request's head has arrived.
    Head,
    /// A request is being answered.
    Busy,
    /// Nothing has arrived since the last reply.
    Idle,
}

#[derive(Default)]
pub struct Activity {
    /// How many are being answered. Only HTTP/2 has more than one.
    requests: AtomicUsize,
    /// No bytes have started another request since the last one began.
    between_heads: AtomicBool,
    http2: AtomicBool,
    body_unread: AtomicBool,
    reads: AtomicUsize,
    /// hyper has part of a stream that the socket has not taken.
    unflushed: AtomicBool,
    flushed: AtomicWaker,
    phase_changed: Notify,
    vigil: Arc<Vigil>,
}

/// Keeps its connection busy until it is dropped.
pub struct Busy(Arc<Activity>);

impl Activity {
    pub fn new(vigil: Arc<Vigil>) -> Self {
        Self {
            vigil,
            ..Self::default()
        }
    }

    pub fn phase(&self) -> Phase {
        if self.requests.load(Relaxed) > 0 {
            Phase::Busy
        } else if self.between_heads.load(Relaxed) {
            Phase::Idle
        } else {
            Phase::Head
        }
    }

    /// Resolves at once if the phase has changed since it last resolved.
    pub async fn phase_changed(&self) {
        self.phase_changed.notified().await;
    }

    pub fn note_read(&self) {
        // Only the connection's own task reads, so this needs no atomic addition.
        self.reads.store(self.reads().wrapping_add(1), Relaxed);
        // On HTTP/2, the bytes could be a mere ping.
        if matches!(self.phase(), Phase::Idle) && !self.is_http2() {
            self.between_heads.store(false, Relaxed);
            self.phase_changed.notify_one();
        }
    }

    /// How often the socket has been read.
    pub fn reads(&self) -> usize {
        self.reads.load(Relaxed)
    }

    pub fn begin_request(self: &Arc<Self>, http2: bool) -> Busy {
        self.http2.store(http2, Relaxed);
        self.between_heads.store(true, Relaxed);
        self.requests.fetch_add(1, Relaxed);
        self.phase_changed.notify_one();
        Busy(self.clone())
    }

    pub fn note_unflushed(&self) {
        // HTTP/2 has its own flow control.
        self.unflushed.store(!self.is_http2(), Relaxed);
    }

    pub fn note_flush(&self) {
        if self.unflushed.load(Relaxed) {
            self.unflushed.store(false, Relaxed);
            self.flushed.wake();
        }
    }

    /// Only the connection's own task calls this and notes flushes, so none can come in between.
    pub fn poll_flushed(&self, context: &Context) -> Poll<()> {
        if !self.unflushed.load(Relaxed) {
            return Poll::Ready(());
        }
        self.flushed.register(context.waker());
        Poll::Pending
    }

    pub fn is_http2(&self) -> bool {
        self.http2.load(Relaxed)
    }

    pub fn set_body_unread(&self, unread: bool) {
        self.body_unread.store(unread, Relaxed);
    }

    /// Whether the client of an HTTP/1 connection may still be sending the last request's body.
    pub fn is_body_unread(&self) -> bool {
        self.body_unread.load(Relaxed) && !self.is_http2()
    }
}

impl Busy {
    pub fn activity(&self) -> &Activity {
        &self.0
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Relaxed);
        self.0.phase_changed.notify_one();
        self.0.vigil.note_work();
    }
}
