//! The task that gives one state machine its inputs and its time, and carries out its outputs.
//!
//! Commits run here and not in a request's task, so a caller that hangs up cannot cut one short.

use std::{
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use foldhash::HashMap;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::{mpsc, oneshot};

use super::{
    config::{Config, Surroundings},
    input::Input,
    machine::Machine,
    output::{Measurement, Output},
};
use crate::{
    lock::{Key, NodeTime},
    service::{
        answer::{Answer, Grant, KeyState, Refusal, Success},
        events::Update,
        limits::Load,
        node::Node,
        request::{Request, RequestId, Stage},
    },
    store::{Backend, Capabilities, Notice, Saved, Store},
};

/// The way to a running partition. The partition stops when this is dropped.
pub struct Handle {
    messages: mpsc::UnboundedSender<Message>,
    store: Arc<dyn Store>,
    capabilities: Capabilities,
}

enum Message {
    Call(Box<Request>, Caller),
    HangUp(RequestId),
    Uncollected(Box<Grant>),
    CountWaiters(Vec<Key>, oneshot::Sender<Vec<u64>>),
    Close,
    Leave(oneshot::Sender<()>),
}

struct Caller {
    answer: oneshot::Sender<Box<Answer>>,
    /// Only this caller will ever know the lease.
    anonymous: bool,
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
        let driver = Driver {
            machine: Machine::new(config, inherited),
            node,
            number,
            callers: HashMap::default(),
            load: Load::default(),
            leaver: None,
        };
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

struct Driver {
    machine: Machine,
    node: Arc<Node>,
    number: usize,
    callers: HashMap<RequestId, Caller>,
    /// As the node was last told.
    load: Load,
    /// Who waits for the partition to have left.
    leaver: Option<oneshot::Sender<()>>,
}

impl Driver {
    async fn run(
        mut self,
        store: Arc<dyn Store>,
        mut messages: mpsc::UnboundedReceiver<Message>,
        mut notices: mpsc::UnboundedReceiver<Notice>,
    ) {
        let mut results = FuturesUnordered::new();
        let mut alarm = pin!(tokio::time::sleep(Duration::ZERO));
        let mut alarm_at = NodeTime::ZERO;
        loop {
            let now = self.node.now();
            while let Ok(notice) = notices.try_recv() {
                self.machine.handle(Input::Notice(notice), now);
            }
            while let Ok(message) = messages.try_recv() {
                self.take(message, now);
            }
            let surroundings = Surroundings {
                load: self.node.load_beside(self.load),
                watching: self.node.streams.has_listeners(),
            };
            while let Some(output) = self.machine.poll(now, surroundings) {
                results.extend(self.carry_out(output, &*store, now));
            }
            let load = self.machine.load();
            self.node
                .report_load(std::mem::replace(&mut self.load, load), load);

            // An alarm that comes too early costs less than setting it again for every request.
            let wake_at = self.machine.wake_at();
            if wake_at < alarm_at || alarm_at <= now {
                alarm_at = wake_at;
                alarm.as_mut().reset(self.node.instant(wake_at));
            }
            tokio::select! {
                biased;
                Some(result) = results.next() => {
                    let now = self.node.now();
                    self.machine.handle(result, now);
                    // Before any hang-up is read, which would leave a grant with nobody to miss it.
                    while let Some(output) = self.machine.next_output() {
                        results.extend(self.carry_out(output, &*store, now));
                    }
                    // A store that answers at once would otherwise keep the callers from running.
                    if self.machine.has_chores() {
                        tokio::task::yield_now().await;
                    }
                }
                Some(notice) = notices.recv() => self.machine.handle(Input::Notice(notice), self.node.now()),
                message = messages.recv() => match message {
                    Some(message) => self.take(message, self.node.now()),
                    None => return,
                },
                () = &mut alarm => {}
            }
        }
    }

    fn take(&mut self, message: Message, now: NodeTime) {
        let input = match message {
            Message::Call(request, caller) => {
                self.callers.insert(request.id, caller);
                Input::Request(request)
            }
            Message::HangUp(id) => {
                self.callers.remove(&id);
                Input::HangUp(id)
            }
            Message::Uncollected(grant) => uncollected(*grant),
            Message::Close => Input::Close,
            Message::Leave(leaver) => {
                self.leaver = Some(leaver);
                Input::Leave
            }
            Message::CountWaiters(keys, sender) => {
                let counts = keys.iter().map(|key| self.machine.waiting_for(key));
                sender.send(counts.collect()).ok();
                return;
            }
        };
        self.machine.handle(input, now);
    }

    /// Returns the input to come, if `output` is for the store.
    fn carry_out<'a>(
        &mut self,
        output: Output,
        store: &'a dyn Store,
        now: NodeTime,
    ) -> Option<BoxFuture<'a, Input>> {
        let node = &self.node;
        match output {
            Output::Commit(flight, commit) => {
                return Some(
                    store
                        .commit(*commit)
                        .map(move |result| Input::Committed(flight, result))
                        .boxed(),
                );
            }
            Output::Scan(cursor, limit) => {
                return Some(
                    store
                        .scan(String::new(), cursor, limit)
                        .map(Input::Scanned)
                        .boxed(),
                );
            }
            Output::Save(entries) => node.journal.as_ref()?.append(self.number, &entries),
            Output::Left => self.leaver.take()?.send(()).ok()?,
            Output::Answer(id, answer) => {
                let caller = self.callers.remove(&id)?;
                if let Err(Ok(Success::Granted(grant))) =
                    caller.answer.send(answer).map_err(|answer| *answer)
                    && caller.anonymous
                {
                    self.machine.handle(uncollected(grant), now);
                }
            }
            Output::Event(key, event, stamp, at) => node.streams.publish(key, event, stamp, at),
            Output::Lagged => node.streams.alert(&Update::Lagged),
            Output::Status(status) => node.health.update(self.number, status, &node.streams),
            Output::Measured(Measurement::Lease(kind, age)) => node.metrics.count(kind, age),
            Output::Measured(Measurement::LongestHold(age)) => {
                node.metrics.set_longest_hold(self.number, age)
            }
            Output::Measured(Measurement::Commit(time)) => {
                node.metrics.commit_time.observe(time.as_secs_f64())
            }
            Output::Measured(Measurement::Loss { write_backs }) => {
                node.metrics.recoveries.inc();
                tracing::warn!(
                    partition = self.number,
                    write_backs,
                    "the store may have lost leases; recovering"
                );
            }
        }
        None
    }
}

fn uncollected(grant: Grant) -> Input {
    let lease = grant.holders[0].1.lease.clone();
    Input::Uncollected(
        grant.holders.into_iter().map(|(key, _)| key).collect(),
        lease,
    )
}
