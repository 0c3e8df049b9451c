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
/// This many calls pay for a second request in flight. Then the client works on one while the node
/// works on the other.
const WORTH_A_REQUEST: usize = 24;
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
    senders: usize,
    /// How many of them have a request in flight.
    busy_senders: usize,
    declined_until: Option<Moment>,
}

/// One of the two tasks that empty a lane.
struct Sender {
    lane: Arc<Lane>,
    is_busy: bool,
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
        let needs_sender = queue.senders <= usize::from(queue.calls.len() >= WORTH_A_REQUEST);
        queue.senders += usize::from(needs_sender);
        drop(queue);
        if needs_sender {
            let sender = Sender {
                lane: lane.clone(),
                is_busy: false,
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
        while let Some(batch) = self.next_batch() {
            let mut sending = Box::pin(batch.send(node.clone()));
            if timeout(LONGEST_HOLD_UP, &mut sending).await.is_err() {
                tokio::spawn(sending);
            }
        }
    }

    fn next_batch(&mut self) -> Option<Batch> {
        let mut queue = self.lane.queue();
        queue.busy_senders -= usize::from(self.is_busy);
        let (count, is_alone) = (queue.calls.len(), queue.busy_senders == 0);
        // A few calls are left to the other sender, for when it is done.
        self.done = count < if is_alone { 1 } else { WORTH_A_REQUEST };
        if self.done {
            queue.senders -= 1;
            return None;
        }
        self.is_busy = true;
        queue.busy_senders += 1;
        let shares = if is_alone && count >= 2 * WORTH_A_REQUEST {
            2
        } else {
            1
        };
        Some(Batch::take(&mut queue.calls, count.div_ceil(shares)))
    }
}

impl Drop for Sender {
    /// A runtime that shuts down drops its tasks, and the client may live on in another.
    fn drop(&mut self) {
        if !self.done {
            let mut queue = self.lane.queue();
            queue.senders -= 1;
            queue.busy_senders -= usize::from(self.is_busy);
            let abandoned = std::mem::take(&mut queue.calls);
            drop(queue);
            drop(abandoned);
        }
    }
}
