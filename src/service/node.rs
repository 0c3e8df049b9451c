//! What the partitions of one node have in common.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    health::Health,
    hub::Hub,
    limits::{Limits, Load},
    metrics::Metrics,
    pace::Pace,
    setup::Identity,
};
use crate::{lock::NodeTime, store::Journal};

pub struct Node {
    pub identity: Identity,
    pub journal: Option<Arc<dyn Journal>>,
    pub limits: Limits,
    pub metrics: Metrics,
    pub health: Health,
    pub streams: Hub,
    pub pace: Pace,
    started: Instant,
    /// The sum of what the partitions have reported.
    load: Mutex<Load>,
}

impl Node {
    pub fn new(
        identity: Identity,
        limits: Limits,
        journal: Option<Arc<dyn Journal>>,
        partitions: usize,
    ) -> Self {
        let metrics = Metrics::new(partitions);
        Self {
            identity,
            journal,
            limits,
            health: Health::new(partitions, &metrics),
            metrics,
            streams: Hub::default(),
            started: Instant::now(),
            pace: Pace::default(),
            load: Mutex::default(),
        }
    }

    pub fn now(&self) -> NodeTime {
        NodeTime::ZERO + self.started.elapsed()
    }

    pub fn instant(&self, time: NodeTime) -> Instant {
        self.started + Duration::from_micros(time.as_micros())
    }

    /// The load of the other partitions, for one that has last reported `own`.
    pub fn load_beside(&self, own: &Load) -> Load {
        let mut load = self.load().clone();
        load.leases.remove_all(&own.leases);
        load.waiters.remove_all(&own.waiters);
        load
    }

    /// Whether anyone waits here, or has a place kept.
    pub fn has_waiters(&self) -> bool {
        self.load().waiters.all() > 0
    }

    /// Notes that the load of one partition has gone from `old` to `new`.
    pub fn report_load(&self, old: &Load, new: &Load) {
        let Load { leases, waiters } = &mut *self.load();
        leases.add_all(&new.leases);
        leases.remove_all(&old.leases);
        waiters.add_all(&new.waiters);
        waiters.remove_all(&old.waiters);
        self.metrics.leases.set(leases.here() as i64);
        self.metrics.waiters.set(waiters.all() as i64);
    }

    fn load(&self) -> MutexGuard<'_, Load> {
        self.load
            .lock()
            .expect("nothing panics while it holds the load")
    }
}
