//! What the partitions of one node have in common.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{
    events::Hub,
    health::Health,
    limits::{Limits, Load},
    metrics::Metrics,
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
    started: Instant,
    leases: AtomicUsize,
    waiters: AtomicUsize,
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
            leases: AtomicUsize::new(0),
            waiters: AtomicUsize::new(0),
        }
    }

    pub fn now(&self) -> NodeTime {
        NodeTime::ZERO + self.started.elapsed()
    }

    pub fn instant(&self, time: NodeTime) -> Instant {
        self.started + Duration::from_micros(time.as_micros())
    }

    /// The load of the other partitions, for one that has last reported `own`.
    pub fn load_beside(&self, own: Load) -> Load {
        Load {
            leases: self.leases.load(Relaxed) - own.leases,
            waiters: self.waiters.load(Relaxed) - own.waiters,
        }
    }

    /// Notes that the load of one partition has gone from `old` to `new`.
    pub fn report_load(&self, old: Load, new: Load) {
        let leases = new.leases.wrapping_sub(old.leases);
        let waiters = new.waiters.wrapping_sub(old.waiters);
        self.leases.fetch_add(leases, Relaxed);
        self.waiters.fetch_add(waiters, Relaxed);
        self.metrics.leases.inc_by(leases.cast_signed() as i64);
        self.metrics.waiters.inc_by(waiters.cast_signed() as i64);
    }
}
