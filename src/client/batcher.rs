//! Gathers the calls that pile up while a request is in flight, so that they share the next one.
//!
//! A batch is only a way to make one try at one node. Each call still has its own time limit, and
//! goes on to the next node by itself.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use reqwest::StatusCode;
use tokio::{sync::oneshot, time::timeout};

use super::{
    attempt::{self, Attempt, Failure},
    batch::{Batch, Declined, Queued},
    clock::Moment,
    node::Node,
    placement,
};
use crate::api::{Call, Op, Span};

/// The longest that a request holds up the next, so that a far or a stalled node adds little.
const LONGEST_HOLD_UP: Duration = Duration::from_millis(10);
/// This many calls leave as two requests, so that the client works on one while the node works on
/// the other. Fewer would not pay for the second.
const HALVED_FROM: usize = 48;
/// How long calls go one by one to a node that has declined a batch. It may be upgraded meanwhile.
const DECLINED_FOR: Duration = Duration::from_secs(60);

pub struct Batcher {
    node: Arc<Node>,
    // A batch is as slow as its slowest call. During a recovery acquires stall, and the rest must not.
    acquires: Arc<Lane>,
    renewals: Arc<Lane>,
    releases: Arc<Lane>,
}

#[derive(Default)]
struct Lane(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    calls: VecDeque<Queued>,
    has_sender: bool,
    declined_until: Option<Moment>,
}

/// The one task that empties a lane.
struct Sender {
    lane: Arc<Lane>,
    done: bool,
}

impl Batcher {
    pub fn new(node: Node) -> Self {
        Self {
            node: Arc::new(node),
            acquires: Arc::default(),
            renewals: Arc::default(),
            releases: Arc::default(),
        }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    pub async fn send(&self, call: &Arc<Call>) -> Attempt {
        if let Some(lane) = self.lane_for(call) {
            match self.enqueue(lane, call).await {
                Ok(Ok(attempt)) => return attempt,
                // These two say nothing about batches.
                Ok(Err(Declined(StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS))) => {}
                Ok(Err(_)) => lane.queue().declined_until = Some(Moment::now() + DECLINED_FOR),
                Err(_) => return Err(Failure::unknown_outcome("its runtime has shut down")),
            }
        }
        // Boxed, so that the many calls that are batched do not carry room for it.
        Box::pin(attempt::send(placement::request(&self.node, call))).await
    }

    /// `None` for a call that must go alone.
    fn lane_for(&self, call: &Call) -> Option<&Arc<Lane>> {
        let lane = match &call.op {
            Op::Acquire(params) if params.wait.is_some_and(|Span(wait)| !wait.is_zero()) => {
                return None;
            }
            Op::Acquire(_) => &self.acquires,
            Op::Renew(_) => &self.renewals,
            Op::Release(_) => &self.releases,
        };
        let declined_until = lane.queue().declined_until;
        declined_until
            .is_none_or(Moment::has_passed)
            .then_some(lane)
    }

    fn enqueue(
        &self,
        lane: &Arc<Lane>,
        call: &Arc<Call>,
    ) -> oneshot::Receiver<Result<Attempt, Declined>> {
        let (answer, answered) = oneshot::channel();
        let call = call.clone();
        let mut queue = lane.queue();
        queue.calls.push_back(Queued { call, answer });
        let had_sender = std::mem::replace(&mut queue.has_sender, true);
        drop(queue);
        if !had_sender {
            let sender = Sender {
                lane: lane.clone(),
                done: false,
            };
            tokio::spawn(sender.run(self.node.clone()));
        }
        answered
    }
}

impl Lane {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

impl Sender {
    async fn run(mut self, node: Arc<Node>) {
        while let Some([first, second]) = self.next_batches() {
            let (first, second) = (first.send(node.clone()), second.send(node.clone()));
            let mut sending = Box::pin(async { _ = tokio::join!(first, second) });
            if timeout(LONGEST_HOLD_UP, &mut sending).await.is_err() {
                tokio::spawn(sending);
            }
        }
    }

    fn next_batches(&mut self) -> Option<[Batch; 2]> {
        let mut queue = self.lane.queue();
        let count = queue.calls.len();
        self.done = count == 0;
        queue.has_sender = !self.done;
        let sizes = if count < HALVED_FROM {
            [count, 0]
        } else {
            [count.div_ceil(2); 2]
        };
        (!self.done).then(|| sizes.map(|size| Batch::take(&mut queue.calls, size)))
    }
}

impl Drop for Sender {
    /// A runtime that shuts down drops its tasks, and the client may live on in another.
    fn drop(&mut self) {
        if !self.done {
            let abandoned = std::mem::take(&mut *self.lane.queue());
            drop(abandoned);
        }
    }
}
