//! Whether this node can grant locks, summed over its partitions.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard},
};

use prometheus_client::metrics::gauge::Gauge;

use super::{events::Update, hub::Hub, metrics::Metrics};
use crate::store::{Secret, StoreId};

pub struct Health {
    state: Mutex<State>,
    store_up: Gauge,
    waiting_for_nodes: Gauge,
}

struct State {
    partitions: Vec<Status>,
    closing: bool,
}

/// How one partition stands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    /// The store's id, once it has been reached.
    pub store_id: Option<StoreId>,
    /// Its secret, from then on.
    pub secret: Option<Secret>,
    pub obstacle: Option<Obstacle>,
    /// The store carries no notices.
    pub without_notices: bool,
}

/// Whether a node can grant locks now.
#[derive(Debug, Clone)]
pub struct Readiness {
    /// The store's id, once it has been reached. Nodes that share locks show the same one.
    pub store_id: Option<String>,
    /// Why not.
    pub obstacle: Option<Obstacle>,
}

/// Why a node cannot grant locks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Obstacle {
    /// It is stopping.
    ShuttingDown,
    /// The store fails, for this cause.
    StoreDown(Arc<str>),
    /// The store is being joined, or its roll is being called.
    Recovering,
    /// The roll call is waiting for nodes that do not answer.
    Waiting(Missing),
    /// The store has no room for new grants. The text says what to do.
    StoreFull(&'static str),
}

/// The nodes that a roll call is waiting out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Missing {
    /// Their names.
    pub nodes: Vec<String>,
    /// How much longer that takes at most.
    pub seconds: u64,
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (nodes, seconds) = (self.nodes.join(" and node "), self.seconds);
        write!(
            f,
            "the store may have lost leases; waiting {seconds} s at most for node {nodes}, which may have held some"
        )
    }
}

impl Status {
    /// Before the first receipt.
    pub const JOINING: Self = Self {
        store_id: None,
        secret: None,
        obstacle: Some(Obstacle::Recovering),
        without_notices: false,
    };
}

impl Health {
    pub fn new(partitions: usize, metrics: &Metrics) -> Self {
        let state = State {
            partitions: vec![Status::JOINING; partitions],
            closing: false,
        };
        Self {
            state: Mutex::new(state),
            store_up: metrics.store_up.clone(),
            waiting_for_nodes: metrics.waiting_for_nodes.clone(),
        }
    }

    pub fn readiness(&self) -> Readiness {
        let state = self.state();
        let obstacle = match state.outage() {
            _ if state.closing => Some(Obstacle::ShuttingDown),
            Some(cause) => Some(Obstacle::StoreDown(cause)),
            None => state
                .missing()
                .max_by_key(|missing| missing.seconds)
                .cloned()
                .map(Obstacle::Waiting)
                .or_else(|| state.obstacles().next().cloned()),
        };
        let store_id = state.partitions[0].store_id;
        Readiness {
            store_id: store_id.map(|id| format!("{:012x}", id.0)),
            obstacle,
        }
    }

    /// Takes in a partition's new status. What changes for the node as a whole is logged, and told to streams.
    pub fn update(&self, partition: usize, status: Status, streams: &Hub) {
        let mut state = self.state();
        let was_down = state.outage().is_some();
        match &status.obstacle {
            Some(full @ Obstacle::StoreFull(advice))
                if state.obstacles().all(|old| old != full) =>
            {
                tracing::error!("{advice}");
            }
            Some(Obstacle::Waiting(missing))
                if state.missing().all(|old| old.nodes != missing.nodes) =>
            {
                tracing::warn!("{missing}")
            }
            _ => {}
        }
        if status.without_notices && state.partitions.iter().all(|old| !old.without_notices) {
            tracing::warn!(
                "the store carries no notices, so waiters poll and events stay on their own node"
            );
        }
        state.partitions[partition] = status;
        match state.outage() {
            Some(cause) if !was_down => {
                tracing::error!(cause = &*cause, "the store is down");
                streams.alert(&Update::StoreDown(cause));
            }
            None if was_down => {
                tracing::info!("the store is up");
                streams.alert(&Update::StoreUp);
            }
            _ => {}
        }
        let was_reached = state.partitions[partition].store_id.is_some();
        self.store_up
            .set((was_reached && state.outage().is_none()).into());
        self.waiting_for_nodes
            .set(state.missing().next().is_some().into());
    }

    /// The secret of a partition, once it has been reached.
    pub fn secret(&self, partition: usize) -> Option<Secret> {
        self.state().partitions[partition].secret
    }

    pub fn close(&self) {
        self.state().closing = true;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state
            .lock()
            .expect("nothing panics while it holds the state")
    }
}

impl State {
    fn obstacles(&self) -> impl Iterator<Item = &Obstacle> {
        self.partitions
            .iter()
            .filter_map(|status| status.obstacle.as_ref())
    }

    fn missing(&self) -> impl Iterator<Item = &Missing> {
        self.obstacles().filter_map(|obstacle| match obstacle {
            Obstacle::Waiting(missing) => Some(missing),
            _ => None,
        })
    }

    fn outage(&self) -> Option<Arc<str>> {
        self.obstacles().find_map(|obstacle| match obstacle {
            Obstacle::StoreDown(cause) => Some(cause.clone()),
            _ => None,
        })
    }
}
