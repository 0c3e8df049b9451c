//! How the rest of the service reaches a partition's task.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    config::Config,
    driver::{Caller, Driver, Message},
    machine::Machine,
};
use crate::{
    lock::StoreTime,
    service::{
        answer::{Answer, KeyState, Refusal, Success},
        node::Node,
        request::{Request, RequestId, Stage},
    },
    store::{Backend, Capabilities, Saved, Store},
};

/// The way to a running partition. The partition stops when this is dropped.
pub struct Handle {
    messages: mpsc::UnboundedSender<Message>,
    store: Arc<dyn Store>,
    capabilities: Capabilities,
}

/// The answer to a request. Dropping it takes the request out of every queue.
pub struct Call<'a> {
    handle: &'a Handle,
    id: RequestId,
    answer: oneshot::Receiver<Box<Answer>>,
    /// How far it goes, for an acquire that may still be in line.
    stage: Option<Stage>,
    anonymous: bool,
}

/// A reading of the store's clock, which runs on.
#[derive(Clone, Copy)]
pub struct Moment {
    time: StoreTime,
    read: Instant,
    /// How many microseconds it is ahead of the store's wall clock.
    pub ahead_of_wall: i64,
}

impl Moment {
    pub fn new(time: StoreTime, ahead_of_wall: i64) -> Self {
        Self {
            time,
            read: Instant::now(),
            ahead_of_wall,
        }
    }

    pub fn now(self) -> StoreTime {
        self.time + self.read.elapsed()
    }
}

impl Handle {
    /// Starts partition `number` of the node's `count`, with what dead nodes have left of it.
    pub fn start(
        node: Arc<Node>,
        number: usize,
        count: usize,
        backend: Backend,
        inherited: Saved,
    ) -> Self {
        let Backend {
            store,
            capabilities,
            notices,
        } = backend;
        let config = Config {
            identity: node.identity.clone(),
            limits: node.limits.clone(),
            store: capabilities,
            partitions: count,
        };
        let driver = Driver::new(Machine::new(config, inherited), node, number);
        let (messages, inbox) = mpsc::unbounded_channel();
        tokio::spawn(driver.run(store.clone(), inbox, notices));
        Self {
            messages,
            store,
            capabilities,
        }
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    pub fn call(&self, request: Box<Request>) -> Call<'_> {
        let stage = request.as_acquire().map(|(_, stage)| stage);
        let anonymous = request
            .as_acquire()
            .is_some_and(|(acquire, _)| !acquire.named);
        let (sender, answer) = oneshot::channel();
        let id = request.id;
        self.send(Message::Call(
            request,
            Caller {
                answer: sender,
                anonymous,
            },
        ));
        Call {
            handle: self,
            id,
            answer,
            stage,
            anonymous,
        }
    }

    /// Fills in how many wait on this node for each of `locks`.
    pub async fn count_waiters(&self, locks: &mut [KeyState]) {
        let (sender, counts) = oneshot::channel();
        self.send(Message::CountWaiters(
            locks.iter().map(|lock| lock.key.clone()).collect(),
            sender,
        ));
        for (lock, count) in locks.iter_mut().zip(counts.await.unwrap_or_default()) {
            lock.waiting = count;
        }
    }

    /// The store's time as the partition knows it, while the store is open.
    pub async fn moment(&self) -> Option<Moment> {
        let (sender, clock) = oneshot::channel();
        self.send(Message::ReadClock(sender));
        let (time, ahead_of_wall) = clock.await.ok()??;
        Some(Moment::new(time, ahead_of_wall))
    }

    pub fn close(&self) {
        self.send(Message::Close);
    }

    /// Hands the partition's leases over, and returns once that is done.
    pub async fn leave(&self) {
        let (sender, left) = oneshot::channel();
        self.send(Message::Leave(sender));
        left.await.ok();
    }

    fn send(&self, message: Message) {
        self.messages.send(message).ok();
    }
}

impl Call<'_> {
    /// Leaves its place in line to a later call with the same id.
    pub fn leave_place(mut self) {
        self.stage = None;
    }
}

impl Future for Call<'_> {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Answer> {
        let answer = ready!(Pin::new(&mut self.answer).poll(context));
        // Only a set that stands by keeps its place after its answer.
        self.stage = self.stage.filter(|stage| stage.stands_by());
        Poll::Ready(answer.map_or(Err(Refusal::ShuttingDown(None)), |answer| *answer))
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if self.stage.is_none() {
            return;
        }
        self.answer.close();
        self.handle
            .send(match self.answer.try_recv().map(|answer| *answer) {
                Ok(Ok(Success::Granted(grant))) if self.anonymous => {
                    Message::Uncollected(grant.into())
                }
                _ => Message::HangUp(self.id),
            });
    }
}
