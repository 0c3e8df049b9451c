//! The task that owns one partition on one node.
//!
//! It loops: take what has arrived, draw up a batch (`plan`, `serve`), send it (`send`), and
//! answer when its receipt lands (`land`). Nothing waits on a timer to fill a batch. Commits run
//! here and not in the request's task, so a caller that hangs up cannot cut one short.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::{mpsc, oneshot};

use super::{
    Node,
    batch::{Batch, Kind},
    clock::StoreClock,
    ledger::Ledger,
    outage::Connection,
    peers::Peers,
    queue::Queue,
    request::{Request, RequestId},
    slots::Slots,
    sweep::Sweep,
};
use crate::{
    lock::{Key, MILLISECOND, Micros},
    store::{Header, Notice, Page, Partition, Receipt, StoreError},
};

/// How often the store is probed, and overdue requests are looked for.
pub const TICK: Micros = 100 * MILLISECOND;
/// With several, the node reads requests while the store works, and a far store adds little waiting.
const COMMITS_IN_FLIGHT: usize = 4;

/// How often streams are told that they lag, on a Redis that carries no notices.
const MUTE_LAG_PERIOD: Micros = 50 * TICK;

pub enum Command {
    Request(Box<Request>),
    /// The caller of this acquire has gone.
    Leave(RequestId),
    CountWaiters(Vec<Key>, oneshot::Sender<Vec<u64>>),
    Shutdown,
}

enum Landing {
    Commit(u64, Result<Receipt, StoreError>),
    Scan(Result<Page, StoreError>),
}

pub struct Engine {
    pub node: Arc<Node>,
    pub partition: usize,
    /// Other nodes use the store too.
    pub shared: bool,
    /// The node's clock, as last read.
    pub now: Micros,
    pub clock: StoreClock,
    /// The store's state, as last seen in this epoch.
    pub header: Header,
    pub connection: Connection,
    pub slots: Slots,
    pub queue: Queue,
    pub ledger: Ledger,
    pub peers: Peers,
    pub sweep: Sweep,
    /// Requests that have not been looked at.
    pub inbox: VecDeque<Box<Request>>,
    /// Requests that wait for a busy key.
    pub held: VecDeque<Box<Request>>,
    /// Requests that wait for the end of the grace.
    pub parked: VecDeque<Box<Request>>,
    pub flights: Vec<(u64, Batch)>,
    /// A set needs keys that are in flight. Nothing new leaves until all have landed, or it might starve.
    pub draining: bool,
    pub closing: bool,
}

impl Engine {
    pub async fn run(
        node: Arc<Node>,
        partition: usize,
        source: Partition,
        mut commands: mpsc::UnboundedReceiver<Command>,
    ) {
        let Partition { store, notices } = source;
        let mut engine = Self::new(node, partition, notices.is_some());
        let mut notices = notices.unwrap_or_else(|| mpsc::unbounded_channel::<Notice>().1);
        let mut landings = FuturesUnordered::<BoxFuture<Landing>>::new();
        let mut alarm = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let (mut next_flight, mut next_tick, mut alarm_at) = (0, 0, 0);
        loop {
            engine.now = engine.node.now();
            while let Ok(notice) = notices.try_recv() {
                engine.hear(&notice);
            }
            while let Ok(command) = commands.try_recv() {
                engine.obey(command);
            }
            if engine.now >= next_tick {
                next_tick = engine.now + TICK;
                engine.tick();
            }
            let next_timer = engine.slots.run_timers(engine.now);
            while let Some(mut batch) = engine.next_batch() {
                let commit = engine.commit_for(&mut batch);
                next_flight += 1;
                engine.flights.push((next_flight, batch));
                landings.push(
                    store
                        .commit(commit)
                        .map(move |result| Landing::Commit(next_flight, result))
                        .boxed(),
                );
            }
            if let Some(scan) = engine.next_scan(&*store) {
                landings.push(scan.map(Landing::Scan).boxed());
            }

            let deadline = engine.queue.next_deadline_after(engine.now);
            let wakes = [
                next_timer,
                deadline,
                engine.next_probe(),
                engine.next_plan(),
            ];
            let wake_at = wakes.into_iter().flatten().fold(next_tick, Micros::min);
            // An alarm that comes too early costs less than setting it again for every request.
            if wake_at < alarm_at || alarm_at <= engine.now {
                alarm_at = wake_at;
                alarm.as_mut().reset(engine.node.instant(wake_at));
            }
            tokio::select! {
                biased;
                Some(landing) = landings.next() => {
                    engine.now = engine.node.now();
                    match landing {
                        Landing::Commit(flight, result) => engine.land(flight, result),
                        Landing::Scan(result) => engine.adopt(result),
                    }
                    // A store that answers at once would otherwise keep the callers from running.
                    if engine.slots.has_work() {
                        tokio::task::yield_now().await;
                    }
                }
                Some(notice) = notices.recv(), if engine.shared => engine.hear(&notice),
                command = commands.recv() => match command {
                    Some(command) => engine.obey(command),
                    None => return,
                },
                () = &mut alarm => {}
            }
        }
    }

    fn new(node: Arc<Node>, partition: usize, shared: bool) -> Self {
        Self {
            ledger: Ledger::new(if shared {
                node.partitions()
            } else {
                usize::MAX
            }),
            node,
            partition,
            shared,
            now: 0,
            clock: StoreClock::default(),
            header: Header::default(),
            connection: Connection::default(),
            slots: Slots::default(),
            queue: Queue::default(),
            peers: Peers::default(),
            sweep: Sweep::default(),
            inbox: VecDeque::new(),
            held: VecDeque::new(),
            parked: VecDeque::new(),
            flights: Vec::new(),
            draining: false,
            closing: false,
        }
    }

    /// A time that the store's clock has reached.
    pub fn store_now(&self) -> Micros {
        self.clock.at_least(self.now).max(self.header.now)
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Request(mut request) => match self.refusal_on_arrival(&request) {
                Some(refusal) => drop(request.answer(Err(refusal))),
                None => self.inbox.push_back(request),
            },
            Command::Leave(id) => drop(self.dequeue(id)),
            Command::CountWaiters(keys, reply) => {
                let count = |key| {
                    self.queue
                        .line(key)
                        .map_or(0, |line| line.summary().count.into())
                };
                reply.send(keys.iter().map(count).collect()).ok();
            }
            Command::Shutdown => self.close(),
        }
    }

    pub fn enqueue(&mut self, request: Box<Request>) {
        self.node.metrics.waiters.inc();
        self.queue.insert(request);
    }

    /// Takes a waiter out of its lines, which the caller must have open or mark as due.
    pub fn unqueue(&mut self, id: RequestId) -> Option<Box<Request>> {
        self.queue
            .remove(id)
            .inspect(|_| _ = self.node.metrics.waiters.dec())
    }

    /// Takes a waiter out between batches, and lets those behind it move up.
    pub fn dequeue(&mut self, id: RequestId) -> Option<Box<Request>> {
        self.unqueue(id)
            .inspect(|request| request.keys.iter().for_each(|key| self.slots.mark_due(key)))
    }

    fn tick(&mut self) {
        self.fail_overdue();
        self.ledger.forget(self.store_now());
        self.slots.shrink();
        // Without notices, streams never hear what other nodes do, and must be told so.
        if self.header.mute && self.now % MUTE_LAG_PERIOD < TICK {
            self.node.events.lag_all();
        }
    }

    fn next_batch(&mut self) -> Option<Batch> {
        self.report_readiness();
        if let Some(kind) = self.probe_due() {
            return Some(Batch {
                kind,
                sent: self.now,
                now: self.store_now(),
                ..Batch::default()
            });
        }
        let in_flight = self
            .flights
            .iter()
            .filter(|(_, batch)| batch.kind == Kind::Requests)
            .count();
        self.draining &= in_flight > 0;
        if !self.connection.trusted || self.draining || in_flight >= COMMITS_IN_FLIGHT {
            return None;
        }
        self.plan()
    }
}
