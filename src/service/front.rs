//! What the HTTP server calls.

use std::sync::Arc;

use futures_util::future::join_all;
use prometheus_client::registry::Registry;
use tokio::time::timeout;

use super::{
    answer::{Grant, KeyState, Refusal},
    events::Topic,
    health::Readiness,
    limits::Limits,
    list::{self, Listing},
    partition::Handle,
    partitions::{Partitions, Spread},
    request::{Acquire, Operation, Stage},
    setup::Setup,
    spanning,
    watch::Watch,
};
use crate::{
    lock::{Fence, Key, Keys, Lease, Ttl},
    timing::HAND_OVER,
};

/// One node of the lock service. It stops when the last clone is dropped.
#[derive(Clone)]
pub struct Service {
    partitions: Arc<Partitions>,
}

impl Service {
    /// Starts serving.
    pub fn start(setup: Setup) -> Self {
        Self {
            partitions: Arc::new(Partitions::start(setup)),
        }
    }

    /// Takes every one of `keys`, or none. Dropping the future takes the request out of the queue.
    pub async fn acquire(&self, keys: Keys, acquire: Acquire) -> Result<Grant, Refusal> {
        let partitions = &self.partitions;
        let grant = match partitions.locate(keys) {
            Spread::Together(part) => partitions
                .call(part, Operation::Acquire(acquire, Stage::Whole))
                .await?
                .into_grant(),
            Spread::Spanning(parts) => {
                Box::pin(spanning::acquire(partitions, parts, acquire)).await?
            }
        };
        partitions
            .node()
            .metrics
            .wait_time
            .observe(grant.waited.as_secs_f64());
        Ok(grant)
    }

    /// Leaves `lease` at least `ttl` on every one of `keys`, or changes nothing.
    pub async fn renew(
        &self,
        keys: Keys,
        lease: Lease,
        ttl: Option<Ttl>,
    ) -> Result<Grant, Refusal> {
        let partitions = &self.partitions;
        match partitions.locate(keys) {
            Spread::Together(part) => Ok(partitions
                .call(part, Operation::Renew(lease, ttl))
                .await?
                .into_grant()),
            Spread::Spanning(parts) => {
                Box::pin(spanning::renew(partitions, &parts, lease, ttl)).await
            }
        }
    }

    /// Frees those of `keys` that `lease` holds, and fails if that is not all. `lift` ends `min_hold`.
    pub async fn release(&self, keys: Keys, lease: Lease, lift: bool) -> Result<(), Refusal> {
        self.end_leases(keys, Operation::Release { lease, lift })
            .await
    }

    /// Ends the holder with `fence`, or else every holder.
    pub async fn force(&self, keys: Keys, fence: Option<Fence>) -> Result<(), Refusal> {
        self.end_leases(keys, Operation::Force(fence)).await
    }

    /// The state of `key`, confirmed by the store.
    pub async fn inspect(&self, key: Key) -> Result<KeyState, Refusal> {
        self.partitions.inspect(key).await
    }

    /// Up to `page_size` taken keys that start with one of `prefixes`, none of which starts another.
    /// With `contended`, only those that have waiters.
    pub async fn list(
        &self,
        prefixes: &[String],
        contended: bool,
        cursor: Option<&str>,
        page_size: usize,
    ) -> Result<Listing, Refusal> {
        list::page(&self.partitions, prefixes, contended, cursor, page_size).await
    }

    /// Follows `topic`. Whatever is committed after this returns is delivered, or `Lagged` is.
    pub async fn watch(&self, topic: Topic) -> Watch {
        Watch::open(self.partitions.clone(), topic).await
    }

    /// How many streams are open.
    pub fn watchers(&self) -> usize {
        self.partitions.node().streams.count()
    }

    /// Whether this node can grant locks now.
    pub fn readiness(&self) -> Readiness {
        self.partitions.node().health.readiness()
    }

    /// The limits that it was started with.
    pub fn limits(&self) -> &Limits {
        &self.partitions.node().limits
    }

    /// Adds the service's metrics to `registry`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.partitions.node().metrics.register(registry);
    }

    /// Turns unready, refuses waiters and ends streams. Every lease is kept.
    ///
    /// Returns once the other nodes have been told that the waiters are gone, or cannot be.
    pub async fn shut_down(&self) {
        let node = self.partitions.node();
        node.health.close();
        node.streams.close();
        for partition in self.partitions.handles() {
            partition.close();
        }
        self.partitions.commit_everywhere().await.ok();
    }

    /// After [`Self::shut_down`]: takes no more requests, saves its leases, and gives other nodes a
    /// moment to take them over.
    pub async fn leave(&self) {
        timeout(
            HAND_OVER,
            join_all(self.partitions.handles().iter().map(Handle::leave)),
        )
        .await
        .ok();
    }

    async fn end_leases(&self, keys: Keys, operation: Operation) -> Result<(), Refusal> {
        let partitions = &self.partitions;
        match partitions.locate(keys) {
            Spread::Together(part) => partitions.call(part, operation).await.map(drop),
            Spread::Spanning(parts) => Box::pin(partitions.call_each(&parts, operation))
                .await
                .map(drop),
        }
    }
}
