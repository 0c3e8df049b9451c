//! The lock service: batches requests, queues waiters, commits to the store and recovers from it.
//!
//! [`Service`] is the front. Behind it, one `engine` for each partition does the work, by the
//! four [`steps`] of the classic Redis lock.

mod batch;
mod call;
mod clock;
mod engine;
mod events;
mod health;
mod judge;
mod land;
mod ledger;
mod list;
mod metrics;
mod outage;
mod peers;
mod plan;
mod queue;
mod recovery;
mod request;
mod send;
mod serve;
mod slots;
mod spanning;
pub mod steps;
mod sweep;
mod watch;

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use prometheus_client::registry::Registry;
use tokio::{sync::mpsc, time::Instant};

use self::{
    engine::{Command, Engine},
    events::Hub,
    health::Health,
    metrics::Metrics,
    request::{Op, RequestId, Step},
    spanning::Part,
};
pub use self::{
    events::{LockEvent, Topic, Update},
    health::{Obstacle, Readiness},
    list::Listing,
    request::{Acquire, Grant, KeyState, Keys, Limit, Outage, Refusal, Ticket},
    watch::Watch,
};
use crate::{
    lock::{Fence, Key, Lease, Micros, NodeId, Ttl, micros},
    store::{Partition, Store},
};

/// Limits on the load. Past one, new acquires are refused; renewals and releases never are.
#[derive(Debug, Clone, clap::Args)]
#[group(id = "service-limits")]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// The most keys in one request
    #[arg(long, env = "LATCHD_MAX_KEYS", default_value_t = Self::default().max_keys, value_name = "N")]
    pub max_keys: usize,
    /// The most holders of one key
    #[arg(long, env = "LATCHD_MAX_HOLDERS", default_value_t = Self::default().max_holders, value_name = "N")]
    pub max_holders: u32,
    /// The most waiters on this node
    #[arg(long, env = "LATCHD_MAX_WAITERS", default_value_t = Self::default().max_waiters, value_name = "N")]
    pub max_waiters: usize,
    /// The most live leases on this node, counting each key of a set
    #[arg(long, env = "LATCHD_MAX_LEASES", default_value_t = Self::default().max_leases, value_name = "N")]
    pub max_leases: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_keys: 1000,
            max_holders: 1000,
            max_waiters: 100_000,
            max_leases: 5_000_000,
        }
    }
}

/// One node of the lock service. Its engines stop when the last clone is dropped.
#[derive(Clone)]
pub struct Service {
    node: Arc<Node>,
    engines: Arc<[mpsc::UnboundedSender<Command>]>,
    stores: Arc<[Arc<dyn Store>]>,
    /// Other nodes use the store too.
    shared: bool,
}

/// What the engines of one node have in common.
struct Node {
    id: NodeId,
    started: Instant,
    limits: Limits,
    last_request: AtomicU64,
    metrics: Metrics,
    health: Health,
    events: Hub,
    engines: Vec<mpsc::WeakUnboundedSender<Command>>,
    me: Weak<Node>,
}

impl Service {
    /// Starts serving `partitions`. `id` must be new to the store each time that a node starts.
    pub fn start(partitions: Vec<Partition>, id: NodeId, limits: Limits) -> Self {
        let shared = partitions
            .iter()
            .any(|partition| partition.notices.is_some());
        let (engines, inboxes): (Vec<_>, Vec<_>) =
            partitions.iter().map(|_| mpsc::unbounded_channel()).unzip();
        let metrics = Metrics::new();
        let node = Arc::new_cyclic(|me| Node {
            // An embedded store has only ever one node, which answers for all that it holds.
            id: if shared { id } else { 0 },
            started: Instant::now(),
            limits,
            last_request: AtomicU64::new(0),
            health: Health::new(partitions.len(), metrics.store_up.clone()),
            metrics,
            events: Hub::default(),
            engines: engines
                .iter()
                .map(mpsc::UnboundedSender::downgrade)
                .collect(),
            me: me.clone(),
        });
        let stores = partitions
            .iter()
            .map(|partition| partition.store.clone())
            .collect();
        for (number, (partition, inbox)) in partitions.into_iter().zip(inboxes).enumerate() {
            tokio::spawn(Engine::run(node.clone(), number, partition, inbox));
        }
        Self {
            node,
            engines: engines.into(),
            stores,
            shared,
        }
    }

    /// Takes every one of `keys`, or none.
    pub async fn acquire(&self, keys: Keys, acquire: Acquire) -> Result<Grant, Refusal> {
        let grant = match self.partition(keys) {
            Ok((partition, keys)) => self
                .call(partition, keys, Op::Acquire(acquire, Step::Whole))
                .await?
                .into_grant(),
            Err(parts) => Box::pin(self.acquire_spanning(parts, acquire)).await?,
        };
        self.node
            .metrics
            .wait_time
            .observe(grant.waited as f64 / 1e6);
        Ok(grant)
    }

    /// Leaves `lease` at least `ttl` on every one of `keys`, or changes nothing.
    pub async fn renew(
        &self,
        keys: Keys,
        lease: Lease,
        ttl: Option<Ttl>,
    ) -> Result<Grant, Refusal> {
        match self.partition(keys) {
            Ok((partition, keys)) => Ok(self
                .call(partition, keys, Op::Renew(lease, ttl))
                .await?
                .into_grant()),
            Err(parts) => Box::pin(self.renew_spanning(&parts, lease, ttl)).await,
        }
    }

    /// Frees those of `keys` that `lease` holds, and fails if that is not all. `lift` ends `min_hold`.
    pub async fn release(&self, keys: Keys, lease: Lease, lift: bool) -> Result<(), Refusal> {
        match self.partition(keys) {
            Ok((partition, keys)) => self
                .call(partition, keys, Op::Release { lease, lift })
                .await
                .map(drop),
            Err(parts) => Box::pin(self.each(&parts, || Op::Release {
                lease: lease.clone(),
                lift,
            }))
            .await
            .map(drop),
        }
    }

    /// Ends the holder with `fence`, or else every holder.
    pub async fn force(&self, keys: Keys, fence: Option<Fence>) -> Result<(), Refusal> {
        let parts = self
            .partition(keys)
            .map_or_else(|parts| parts, |part| vec![part]);
        self.each(&parts, || Op::Force(fence)).await.map(drop)
    }

    /// The state of `key`, confirmed by the store.
    pub async fn inspect(&self, key: Key) -> Result<KeyState, Refusal> {
        let reply = self
            .call(self.partition_of(&key), [key].into(), Op::Inspect)
            .await?;
        Ok(reply.into_states().swap_remove(0))
    }

    /// Whether this node can grant locks now.
    pub fn readiness(&self) -> Readiness {
        self.node.health.readiness()
    }

    /// The limits that it was started with.
    pub fn limits(&self) -> &Limits {
        &self.node.limits
    }

    /// Adds the service's metrics to `registry`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.node.metrics.register(registry);
    }

    /// Turns unready, refuses waiters and ends streams. Every lease is kept.
    ///
    /// Returns once the other nodes have been told that the waiters are gone, or cannot be.
    pub async fn shut_down(&self) {
        self.node.health.close();
        self.node.events.close();
        for engine in &*self.engines {
            engine.send(Command::Shutdown).ok();
        }
        self.barrier().await.ok();
    }

    /// Makes a commit on every partition.
    async fn barrier(&self) -> Result<(), Refusal> {
        let times = (0..self.engines.len()).map(|partition| self.time_of(partition));
        futures_util::future::try_join_all(times).await.map(drop)
    }

    /// The store's time, from a read of a key that nobody needs to have used.
    async fn time_of(&self, partition: usize) -> Result<Micros, Refusal> {
        let key = "latchd".parse().expect("this is a key");
        Ok(self
            .call(partition, [key].into(), Op::Inspect)
            .await?
            .into_states()[0]
            .now)
    }

    /// Part of the stored format: every node must send a key to the same partition.
    fn partition_of(&self, key: &Key) -> usize {
        match self.engines.len() {
            1 => 0,
            partitions => crc32fast::hash(key.as_bytes()) as usize % partitions,
        }
    }

    /// The one partition that has all `keys`, or else the keys of each.
    fn partition(&self, keys: Keys) -> Result<Part, Vec<Part>> {
        let first = self.partition_of(&keys[0]);
        if keys[1..].iter().all(|key| self.partition_of(key) == first) {
            return Ok((first, keys));
        }
        let mut parts: Vec<Part> = (0..self.engines.len())
            .map(|partition| (partition, Keys::new()))
            .collect();
        for key in keys {
            parts[self.partition_of(&key)].1.push(key);
        }
        parts.retain(|(_, keys)| !keys.is_empty());
        Err(parts)
    }
}

impl Node {
    /// The node's monotonic clock.
    fn now(&self) -> Micros {
        micros(self.started.elapsed())
    }

    fn instant(&self, time: Micros) -> Instant {
        self.started + Duration::from_micros(time)
    }

    fn next_id(&self) -> RequestId {
        self.last_request.fetch_add(1, Relaxed)
    }

    fn partitions(&self) -> usize {
        self.engines.len()
    }
}
