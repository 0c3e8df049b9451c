//! Whether this node can grant locks, summed over its partitions.

use std::sync::{Arc, Mutex, MutexGuard};

use prometheus_client::metrics::gauge::Gauge;

use super::events::{Hub, Update};
use crate::store::StoreError;

pub struct Health {
    state: Mutex<State>,
    up: Gauge,
}

struct State {
    store_id: Option<u64>,
    /// For each partition.
    busy: Vec<Option<Obstacle>>,
    down: Vec<Option<Arc<str>>>,
    closing: bool,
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
    /// The store is being joined, or is in its grace.
    Recovering,
    /// The store has no room for new grants.
    StoreFull,
}

impl Health {
    pub fn new(partitions: usize, up: Gauge) -> Self {
        let state = State {
            store_id: None,
            busy: vec![Some(Obstacle::Recovering); partitions],
            down: vec![None; partitions],
            closing: false,
        };
        Self {
            state: Mutex::new(state),
            up,
        }
    }

    pub fn readiness(&self) -> Readiness {
        let state = self.state();
        let obstacle = match state.down.iter().flatten().next() {
            _ if state.closing => Some(Obstacle::ShuttingDown),
            Some(cause) => Some(Obstacle::StoreDown(cause.clone())),
            None => state.busy.iter().flatten().next().cloned(),
        };
        Readiness {
            store_id: state.store_id.map(|id| format!("{id:012x}")),
            obstacle,
        }
    }

    pub fn set_store_id(&self, partition: usize, store_id: u64) {
        if partition == 0 {
            self.state().store_id = Some(store_id);
        }
    }

    pub fn set_obstacle(&self, partition: usize, obstacle: Option<Obstacle>) {
        let mut state = self.state();
        let was_full = state.busy.contains(&Some(Obstacle::StoreFull));
        state.busy[partition] = obstacle;
        if !was_full && state.busy[partition] == Some(Obstacle::StoreFull) {
            tracing::error!("{}", StoreError::Full);
        }
    }

    pub fn close(&self) {
        self.state().closing = true;
    }

    /// Raises the alert, unless it is up already.
    pub fn store_down(&self, partition: usize, cause: &Arc<str>, events: &Hub) {
        let mut state = self.state();
        if state.down.iter().all(Option::is_none) {
            tracing::error!(cause = &**cause, "the store is down");
            events.alert(&Update::StoreDown(cause.clone()));
            self.up.set(0);
        }
        state.down[partition] = Some(cause.clone());
    }

    /// Clears the alert, once the last partition is back.
    pub fn store_up(&self, partition: usize, events: &Hub) {
        let mut state = self.state();
        let was_down = state.down[partition].take().is_some();
        if state.down.iter().all(Option::is_none) {
            self.up.set(1);
            if was_down {
                tracing::info!("the store is up");
                events.alert(&Update::StoreUp);
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state
            .lock()
            .expect("nothing panics while it holds the state")
    }
}
