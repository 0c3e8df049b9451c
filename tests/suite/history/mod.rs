//! Random clients that record what they were told, and the checks on that record.
//!
//! The simulation and the fault runs differ only in the [`System`] that they drive.

mod check;
mod linearize;
mod lines;
mod workload;

use std::{collections::BTreeMap, time::Duration};

pub use check::check;
pub use lines::form_lines;
pub use workload::{Clients, USUAL_TERM};

/// Since the start of the run.
pub type Time = Duration;

/// What a client asks for. `id` is its lease and its owner.
#[derive(Debug, Clone, PartialEq)]
pub struct Ask {
    pub id: u64,
    /// Otherwise the server chooses the lease, so the request cannot be repeated.
    pub named: bool,
    pub keys: Vec<String>,
    pub shared: bool,
    pub limit: Option<u32>,
    pub ttl: Duration,
    pub wait: Duration,
    pub min_hold: Duration,
    pub pick: Option<usize>,
    pub priority: i16,
    pub supersede: bool,
    pub weight: u32,
    pub max_hold: Option<Duration>,
    pub keep_place: bool,
}

pub enum Call<'a> {
    Acquire(&'a Ask, Option<&'a str>),
    Renew(&'a Ask),
    Release(&'a Ask),
    /// Of the only key, by its fence.
    Force(&'a Ask, u64),
    Inspect(&'a str),
    ListWaiters(&'a str),
}

#[derive(Debug)]
pub enum Answer {
    /// The fence of each key, and `waited_ms + ttl_ms`.
    Granted(BTreeMap<String, u64>, Duration),
    Done,
    /// The ids of the holders, or of the waiters in their order.
    Ids(Vec<u64>),
    /// 409 or 410. It may carry a ticket.
    Refused(Option<String>),
    /// A 503 or no reply, which counts as either outcome. It may carry a ticket.
    Unknown(Option<String>),
}

/// Some nodes of latchd.
pub trait System {
    fn nodes(&self) -> usize;
    /// Changes whenever `node` is restarted.
    fn run_of(&self, node: usize) -> u64;
    /// Whether a node may be of release 0.1, which knows no pools, priorities or the like.
    fn has_old_nodes(&self) -> bool {
        false
    }
    /// Whether a set can span partitions, and so be seen while it is tentative.
    fn is_partitioned(&self) -> bool;
    async fn call(&self, node: usize, call: Call<'_>) -> Answer;
}

/// The life of one lease that was granted.
#[derive(Debug, Clone, PartialEq)]
pub struct Tenure {
    pub ask: Ask,
    pub fences: Vec<u64>,
    /// From the first try to the grant.
    pub acquiring: (Time, Time),
    /// The latest end of term that a reply promised.
    pub promised: Time,
    /// When each renewal was sent and answered, and whether it succeeded.
    pub renewals: Vec<(Time, Time, bool)>,
    /// From the first try of the release to its definite answer.
    pub releasing: Option<(Time, Time)>,
    /// When the client was first told, unasked, that it no longer held the lease.
    pub told_lost: Option<Time>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Inspection {
    pub key: String,
    pub during: (Time, Time),
    pub holders: Vec<u64>,
}

#[derive(Debug, Default, PartialEq)]
pub struct History {
    pub operations: u64,
    pub unknown: u64,
    pub tenures: Vec<Tenure>,
    pub inspections: Vec<Inspection>,
    /// Leases that may be stored without their client's knowledge: after a 503, or with an old
    /// snapshot once the node that released them has gone.
    pub uncertain: std::collections::BTreeSet<u64>,
    /// The waiters that were granted out of turn, or never.
    pub unfairness: Vec<String>,
    /// How many waiters were granted in a known order.
    pub ordered: u64,
}

impl Ask {
    pub fn lease(&self) -> String {
        format!("lease-{:012}", self.id)
    }

    /// The most weight that it tolerates.
    pub fn tolerance(&self) -> usize {
        if self.shared {
            self.limit.map_or(usize::MAX, |limit| limit as usize)
        } else {
            1
        }
    }
}

impl Tenure {
    /// Until when its client had every right to believe that the keys were taken.
    pub fn trusted_until(&self) -> Time {
        let end = self
            .releasing
            .map_or(self.promised, |(sent, _)| sent.min(self.promised));
        end.max(self.acquiring.0 + self.ask.min_hold)
    }
}
