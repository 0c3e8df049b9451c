//! Lets long pieces of work through a few at a time, so that short ones never queue behind many.
//!
//! A thread runs the tasks that are ready in turn. A thousand that each take a millisecond would
//! hold up a renewal for a second, at each of its steps.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, task::yield_now};

/// How much such work is let through, before everything else that is ready has had its turn.
const ROUND: Duration = Duration::from_micros(500);
/// Anything shorter is like a plain request.
const SHORT: Duration = Duration::from_micros(40);

/// A queue for long pieces of work. It has one permit for each microsecond.
pub struct Pace(Arc<Semaphore>);

impl Default for Pace {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(ROUND.as_micros() as usize)))
    }
}

impl Pace {
    /// Returns when it is the turn of work that takes about `length`.
    pub async fn before(&self, length: Duration) {
        if length > SHORT {
            // Boxed, so that the many short requests do not carry room for it.
            Box::pin(self.queue(length)).await;
        }
    }

    /// The same however short it is, for work that thousands of tasks get at once.
    pub async fn queue(&self, length: Duration) {
        let count = length.min(ROUND).as_micros() as u32;
        let permits = self.0.clone().acquire_many_owned(count).await;
        // In a task of its own, since hyper can poll a body twice in a row, which undoes a yield.
        tokio::spawn(async move {
            yield_now().await;
            drop(permits);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_next_round_waits_for_other_tasks_however_often_it_is_polled() {
        let pace = Pace::default();
        pace.queue(ROUND).await;
        let mut next = pin!(pace.queue(ROUND));
        for _ in 0..3 {
            assert!(next.as_mut().now_or_never().is_none());
        }
        next.await;
    }
}
