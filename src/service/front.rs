//! What the HTTP server calls.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use prometheus_client::registry::Registry;
use tokio::time::{sleep, timeout};

use super::{
    answer::{Answer, Grant, KeyState, Refusal, Success},
    events::Topic,
    health::Readiness,
    history::{Endings, History, HistoryQuery},
    inquiries,
    lane::Lane,
    limits::{Limits, Quota},
    list::{ListQuery, Listing, Lists},
    partition::Handle,
    partitions::Partitions,
    request::{Acquire, Operation, Stage},
    setup::Setup,
    spanning,
    tickets::{self, SealedTicket},
    watch::Watch,
};
use crate::{
    lock::{Account, Ending, Force, Key, Keys, Lease, Ticket, Ttl},
    timing::{HAND_OVER, KEPT_PLACE, TICK},
};

/// One node of the lock service. It stops when the last clone is dropped.
#[derive(Clone)]
pub struct Service {
    partitions: Arc<Partitions>,
    history: Arc<History>,
    lists: Arc<Lists>,
    lane: Option<Lane>,
}

impl Service {
    /// Starts serving.
    pub fn start(setup: Setup) -> Self {
        Self {
            history: Arc::new(History::new(setup.backends.len())),
            partitions: Arc::new(Partitions::start(setup)),
            lists: Arc::default(),
            lane: None,
        }
    }

    /// The same service, for calls that must keep their order, and so share a `lane`.
    pub fn in_lane(&self, lane: Lane) -> Self {
        Self {
            lane: Some(lane),
            ..self.clone()
        }
    }

    /// Returns when it is the turn of work that keeps a thread for about `length`.
    pub fn pace(&self, length: Duration) -> impl Future<Output = ()> {
        self.partitions.node().pace.before(length)
    }

    /// Takes every one of `keys`, or none. Dropping the future takes the request out of the queue.
    pub async fn acquire(&self, keys: Keys, acquire: Acquire) -> Result<Grant, Refusal> {
        let partitions = &self.partitions;
        let grant = if partitions.are_together(&keys) {
            let operation = Operation::Acquire(acquire, Stage::Whole);
            partitions
                .call_in(self.lane, keys, operation)
                .await?
                .into_grant()
        } else {
            Box::pin(spanning::acquire(partitions, keys, acquire)).await?
        };
        partitions
            .node()
            .metrics
            .wait_time
            .observe(grant.waited.as_secs_f64());
        Ok(grant)
    }

    /// A ticket as callers get it, which holds only for these `keys`.
    pub fn seal(&self, keys: &[Key], ticket: Ticket) -> SealedTicket {
        tickets::seal(&self.partitions, keys, ticket)
    }

    /// The ticket that a caller has brought, if it was given out for these `keys`.
    pub async fn unseal(
        &self,
        keys: &[Key],
        sealed: &SealedTicket,
    ) -> Result<Option<Ticket>, Refusal> {
        tickets::open(&self.partitions, keys, sealed).await
    }

    /// Leaves `lease` at least `ttl` on every one of `keys`, or changes nothing.
    pub async fn renew(
        &self,
        keys: Keys,
        lease: Lease,
        ttl: Option<Ttl>,
    ) -> Result<Grant, Refusal> {
        let partitions = &self.partitions;
        let result = if partitions.are_together(&keys) {
            let answer = partitions.call_in(self.lane, keys, Operation::Renew(lease.clone(), ttl));
            answer.await.map(Success::into_grant)
        } else {
            Box::pin(spanning::renew(partitions, keys, lease.clone(), ttl)).await
        };
        self.explained(result, |ending| ending.lease == lease).await
    }

    /// Frees those of `keys` that `lease` holds, and fails if that is not all. `lift` ends `min_hold`.
    ///
    /// A lease that is still queued, on any node, is withdrawn.
    pub async fn release(&self, keys: Keys, lease: Lease, lift: bool) -> Result<(), Refusal> {
        let operation = Operation::Release {
            lease: lease.clone(),
            lift,
        };
        let result = self.ask_until_answered(keys, operation).await.map(drop);
        self.explained(result, |ending| ending.lease == lease).await
    }

    /// Ends the holder with the fence, or else every holder.
    pub async fn force(&self, keys: Keys, force: Force) -> Result<(), Refusal> {
        let fence = force.fence;
        let result = self
            .ask_until_answered(keys, Operation::Force(force))
            .await
            .map(drop);
        self.explained(result, |ending| Some(ending.fence) == fence)
            .await
    }

    /// The state of `key`, confirmed by the store.
    pub async fn inspect(&self, key: Key, with_waiters: bool) -> Result<KeyState, Refusal> {
        let answer = self
            .ask_until_answered([key].into(), Operation::Inspect { with_waiters })
            .await;
        answer.map(Success::into_state)
    }

    /// One page of the taken keys.
    pub async fn list(&self, query: ListQuery) -> Result<Listing, Refusal> {
        self.lists.page(&self.partitions, query).await
    }

    /// One page of the leases that have ended.
    pub async fn history(&self, query: HistoryQuery) -> Result<Endings, Refusal> {
        self.history.page(&self.partitions, query).await
    }

    /// Follows `topic`. Whatever is committed after this returns is delivered, or `Lagged` is.
    pub async fn watch(
        &self,
        topic: Topic,
        account: Option<Account>,
        quota: Quota,
    ) -> Result<Watch, Refusal> {
        Watch::open(self.partitions.clone(), topic, account, quota).await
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
    /// Returns once the other nodes have been told that the waiters are gone, or cannot be, and the
    /// places that it kept between two tries have moved or run out.
    pub async fn shut_down(&self) {
        let node = self.partitions.node();
        node.health.close();
        node.streams.close();
        for partition in self.partitions.handles() {
            partition.close();
        }
        self.partitions.commit_everywhere().await.ok();
        let kept_places_end = async {
            while node.has_waiters() {
                sleep(TICK).await;
            }
        };
        timeout(KEPT_PLACE, kept_places_end).await.ok();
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

    /// Nearly every request is settled by one call, which is therefore made without more ado.
    async fn ask_until_answered(&self, keys: Keys, operation: Operation) -> Answer {
        let partitions = &self.partitions;
        if partitions.are_together(&keys) {
            match partitions
                .call_in(self.lane, keys.clone(), operation.clone())
                .await
            {
                Ok(Success::Pending) => {}
                answer => return answer,
            }
        }
        Box::pin(inquiries::ask_until_answered(
            partitions,
            partitions.split(keys),
            operation,
        ))
        .await
    }

    async fn explained<T>(
        &self,
        result: Result<T, Refusal>,
        matches: impl Fn(&Ending) -> bool,
    ) -> Result<T, Refusal> {
        match result {
            Err(refusal) => {
                Err(Box::pin(self.history.explain(&self.partitions, refusal, matches)).await)
            }
            success => success,
        }
    }
}
