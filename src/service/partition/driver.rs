//! The task that gives one state machine its inputs and its time, and carries out its outputs.
//!
//! Commits run here and not in a request's task, so a caller that hangs up cannot cut one short.

use std::{pin::pin, sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::{mpsc, oneshot};

use super::{
    config::Surroundings,
    input::Input,
    machine::Machine,
    output::{Measurement, Output},
};
use crate::{
    lock::{Key, NodeTime, StoreTime},
    service::{
        answer::{Answer, Grant, Success},
        events::Update,
        limits::Load,
        node::Node,
        request::{Request, RequestId},
    },
    store::{Notice, Store},
};

/// How long it goes on with requests that have piled up, before it lets other tasks run.
const LONGEST_STINT: Duration = Duration::from_millis(1);

pub enum Message {
    Call(Box<Request>, Caller),
    HangUp(RequestId),
    Uncollected(Box<Grant>),
    CountWaiters(Vec<Key>, oneshot::Sender<Vec<u64>>),
    ReadClock(oneshot::Sender<Option<(StoreTime, i64)>>),
    Close,
    Leave(oneshot::Sender<()>),
}

pub struct Caller {
    pub answer: oneshot::Sender<Box<Answer>>,
    /// Only this caller will ever know the lease.
    pub anonymous: bool,
}

/// What has woken the task.
enum Cause {
    Result(Input),
    Notice(Notice),
    Message(Message),
    Alarm,
    End,
}

pub struct Driver {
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
    pub fn new(machine: Machine, node: Arc<Node>, number: usize) -> Self {
        Self {
            machine,
            node,
            number,
            callers: HashMap::default(),
            load: Load::default(),
            leaver: None,
        }
    }

    pub async fn run(
        mut self,
        store: Arc<dyn Store>,
        mut messages: mpsc::UnboundedReceiver<Message>,
        mut notices: mpsc::UnboundedReceiver<Notice>,
    ) {
        let mut results = FuturesUnordered::new();
        let mut alarm = pin!(tokio::time::sleep(Duration::ZERO));
        let (mut alarm_at, mut rested_at) = (NodeTime::ZERO, NodeTime::ZERO);
        loop {
            let now = self.node.now();
            while let Ok(notice) = notices.try_recv() {
                self.machine.handle(Input::Notice(notice), now);
            }
            while let Ok(message) = messages.try_recv() {
                self.take(message, now);
            }
            self.machine.set_surroundings(Surroundings {
                load: self.node.load_beside(&self.load),
                watching: self.node.streams.has_listeners(),
            });
            while let Some(output) = self.machine.poll(now) {
                results.extend(self.carry_out(output, &*store, now));
            }
            self.report_load();
            // An alarm that comes too early costs less than setting it again for every request.
            let wake_at = self.machine.wake_at();
            if wake_at < alarm_at || alarm_at <= now {
                alarm_at = wake_at;
                alarm.as_mut().reset(self.node.instant(wake_at));
            }

            let cause = tokio::select! {
                biased;
                Some(result) = results.next() => Cause::Result(result),
                Some(notice) = notices.recv() => Cause::Notice(notice),
                message = messages.recv() => message.map_or(Cause::End, Cause::Message),
                () = &mut alarm => Cause::Alarm,
            };
            let now = self.node.now();
            match cause {
                Cause::Result(result) => {
                    self.machine.handle(result, now);
                    // Before any hang-up is read, which would leave a grant with nobody to miss it.
                    while let Some(output) = self.machine.next_output() {
                        results.extend(self.carry_out(output, &*store, now));
                    }
                    // A store that answers at once would otherwise keep the callers from running.
                    let is_tired = now >= rested_at + LONGEST_STINT && self.machine.is_behind();
                    if is_tired || self.machine.has_bulk_work() {
                        tokio::task::yield_now().await;
                        rested_at = self.node.now();
                    }
                }
                Cause::Notice(notice) => self.machine.handle(Input::Notice(notice), now),
                Cause::Message(message) => self.take(message, now),
                Cause::Alarm => self.shrink(),
                Cause::End => return,
            }
        }
    }

    fn report_load(&mut self) {
        let load = self.machine.load();
        if load != self.load {
            self.node.report_load(&self.load, &load);
            self.load = load;
        }
    }

    /// Gives back the room that a burst needed.
    fn shrink(&mut self) {
        if self.callers.capacity() > 4096 + 8 * self.callers.len() {
            self.callers.shrink_to_fit();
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
            Message::ReadClock(sender) => {
                sender.send(self.machine.store_clock(now)).ok();
                return;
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
