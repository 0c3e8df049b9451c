//! A request on its way to an engine, and what happens if its caller hangs up.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::sync::oneshot;

use super::{
    Node, Service,
    engine::Command,
    request::{Answer, Keys, Op, Refusal, Reply, Request, RequestId, Step},
};
use crate::lock::{Lease, Micros};

/// How often the release of a grant that nobody collected is tried, a second apart.
const RELEASE_TRIES: usize = 60;

/// The answer to a request. Dropping it takes the request out of every queue.
pub struct Call<'a> {
    service: &'a Service,
    partition: usize,
    id: RequestId,
    answer: oneshot::Receiver<Answer>,
    may_be_queued: bool,
    /// A standby keeps its place after its answer.
    standby: bool,
    /// Only this caller will ever know the lease.
    anonymous: bool,
}

impl Service {
    pub(super) fn call(&self, partition: usize, keys: Keys, op: Op) -> Call<'_> {
        self.call_as(self.node.next_id(), partition, keys, op)
    }

    pub(super) fn call_as(&self, id: RequestId, partition: usize, keys: Keys, op: Op) -> Call<'_> {
        let (request, answer) = self.node.request(id, keys, op);
        let (may_be_queued, standby, anonymous) = match request.acquire() {
            Some((acquire, step)) => (true, step == Step::Standby, !acquire.named),
            None => (false, false, false),
        };
        self.engines[partition].send(Command::Request(request)).ok();
        Call {
            service: self,
            partition,
            id,
            answer,
            may_be_queued,
            standby,
            anonymous,
        }
    }
}

impl Future for Call<'_> {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Answer> {
        let answer = std::task::ready!(Pin::new(&mut self.answer).poll(context));
        self.may_be_queued = self.standby;
        Poll::Ready(answer.unwrap_or(Err(Refusal::ShuttingDown(None))))
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if !self.may_be_queued {
            return;
        }
        self.answer.close();
        match self.answer.try_recv() {
            Ok(Ok(Reply::Granted(grant))) if self.anonymous => {
                let lease = grant.holders[0].1.lease.clone();
                let keys = grant.holders.into_iter().map(|(key, _)| key).collect();
                self.service
                    .node
                    .release_later(self.partition, keys, lease, 0);
            }
            _ => drop(self.service.engines[self.partition].send(Command::Leave(self.id))),
        }
    }
}

impl Node {
    fn request(
        &self,
        id: RequestId,
        keys: Keys,
        op: Op,
    ) -> (Box<Request>, oneshot::Receiver<Answer>) {
        let (reply, answer) = oneshot::channel();
        let request = Request {
            id,
            keys,
            op,
            arrived: self.now(),
            place: None,
            counted: false,
            stopped_at: None,
            reply: Some(reply),
        };
        (Box::new(request), answer)
    }

    /// Releases a grant that its caller never got, if the server made its lease id. A caller
    /// that named the id may have collected it through another node, so that lease runs its term.
    pub fn release_uncollected(&self, partition: usize, request: &Request, delay: Micros) {
        if let Some((acquire, _)) = request.acquire().filter(|(acquire, _)| !acquire.named) {
            self.release_later(
                partition,
                request.keys.clone(),
                acquire.claim.lease.clone(),
                delay,
            );
        }
    }

    fn release_later(&self, partition: usize, keys: Keys, lease: Lease, delay: Micros) {
        let (engine, node) = (self.engines[partition].clone(), self.me.clone());
        tokio::spawn(async move {
            let mut pause = Duration::from_micros(delay);
            for _ in 0..RELEASE_TRIES {
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
                let (Some(engine), Some(node)) = (engine.upgrade(), node.upgrade()) else {
                    return;
                };
                let release = Op::Release {
                    lease: lease.clone(),
                    lift: true,
                };
                let (request, answer) = node.request(node.next_id(), keys.clone(), release);
                engine.send(Command::Request(request)).ok();
                drop(engine);
                if !matches!(answer.await, Ok(Err(Refusal::Unavailable(..)))) {
                    return;
                }
                pause = Duration::from_secs(1);
            }
        });
    }
}
