//! Futures that wait beside a connection for something rare.
//!
//! A task polls all of its futures whenever one is woken, which for a connection is twice a request.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

struct Alarm {
    has_rung: AtomicBool,
    task: Waker,
}

/// Polls `future` only once it has been woken itself. It must stay in one task.
pub async fn seldom<F: Future>(mut future: Pin<&mut F>) -> F::Output {
    let task = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    let alarm = Arc::new(Alarm {
        has_rung: AtomicBool::new(true),
        task,
    });
    poll_fn(|_| {
        if !alarm.has_rung.load(SeqCst) {
            return Poll::Pending;
        }
        alarm.has_rung.store(false, SeqCst);
        future
            .as_mut()
            .poll(&mut Context::from_waker(&alarm.clone().into()))
    })
    .await
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, SeqCst);
        self.task.wake_by_ref();
    }
}
