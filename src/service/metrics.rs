//! What the service counts. No metric has a key, an owner or a lease in it.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

use prometheus_client::{
    metrics::{
        counter::Counter,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use crate::lock::EventKind;

pub struct Metrics {
    pub leases: Gauge,
    pub waiters: Gauge,
    pub store_up: Gauge,
    pub waiting_for_nodes: Gauge,
    pub recoveries: Counter,
    pub wait_time: Histogram,
    pub commit_time: Histogram,
    hold_time: Histogram,
    longest_hold: Gauge,
    /// The same for each partition.
    longest_holds: Vec<AtomicI64>,
    grants: Counter,
    expiries: Counter,
    forces: Counter,
}

impl Metrics {
    pub fn new(partitions: usize) -> Self {
        let from_a_millisecond = || Histogram::new(exponential_buckets(0.001, 4.0, 12));
        Self {
            leases: Gauge::default(),
            waiters: Gauge::default(),
            store_up: Gauge::default(),
            waiting_for_nodes: Gauge::default(),
            recoveries: Counter::default(),
            wait_time: from_a_millisecond(),
            commit_time: Histogram::new(exponential_buckets(0.0001, 2.0, 15)),
            hold_time: from_a_millisecond(),
            longest_hold: Gauge::default(),
            longest_holds: (0..partitions).map(|_| AtomicI64::new(0)).collect(),
            grants: Counter::default(),
            expiries: Counter::default(),
            forces: Counter::default(),
        }
    }

    pub fn count(&self, kind: EventKind, age: Duration) {
        match kind {
            EventKind::Acquired => {
                self.grants.inc();
                return;
            }
            EventKind::Released => {}
            EventKind::Expired => _ = self.expiries.inc(),
            EventKind::Forced => _ = self.forces.inc(),
        }
        self.hold_time.observe(age.as_secs_f64());
    }

    pub fn set_longest_hold(&self, partition: usize, age: Duration) {
        let seconds = age.as_secs().cast_signed();
        if self.longest_holds[partition].swap(seconds, Relaxed) != seconds {
            let all = self
                .longest_holds
                .iter()
                .map(|seconds| seconds.load(Relaxed));
            self.longest_hold.set(all.max().unwrap_or(0));
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register(
            "leases",
            "Live leases that this node last wrote, one for each key",
            self.leases.clone(),
        );
        registry.register(
            "waiters",
            "Requests that are queued on this node",
            self.waiters.clone(),
        );
        registry.register(
            "store_up",
            "1 while the store answers",
            self.store_up.clone(),
        );
        registry.register(
            "waiting_for_nodes",
            "1 while a roll call waits for a missing node",
            self.waiting_for_nodes.clone(),
        );
        registry.register(
            "grants",
            "Leases granted, one for each key",
            self.grants.clone(),
        );
        registry.register(
            "expiries",
            "Leases that ran out instead of being released",
            self.expiries.clone(),
        );
        registry.register("forces", "Leases ended by force", self.forces.clone());
        registry.register(
            "recoveries",
            "Times that a partition may have lost leases",
            self.recoveries.clone(),
        );
        registry.register_with_unit(
            "longest_hold",
            "The age of the oldest live lease that this node last wrote",
            Unit::Seconds,
            self.longest_hold.clone(),
        );
        let mut time = |name, help, times: &Histogram| {
            registry.register_with_unit(name, help, Unit::Seconds, times.clone())
        };
        time("wait", "How long granted requests waited", &self.wait_time);
        time("hold", "How long leases were held", &self.hold_time);
        time(
            "commit",
            "How long the store took for a batch",
            &self.commit_time,
        );
    }
}
