//! Keeps the number of connections within `--max-connections`.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

/// A connection that has been idle for less than this is probably about to be used again.
const EVICTABLE_AFTER: Duration = Duration::from_secs(1);
/// How long an evicted connection gets to give up its seat. It keeps it if a request comes first.
const EVICTION_TIME: Duration = Duration::from_millis(100);

pub struct Room {
    roomy_seats: Arc<Semaphore>,
    /// The last tenth, which are kept for renewals and releases.
    crowded_seats: Arc<Semaphore>,
    /// Idle connections queue here, the longest idle first. One that gets a permit must close.
    evictions: Semaphore,
}

/// One connection's share of the room.
pub struct Seat {
    pub crowded: bool,
    _permit: OwnedSemaphorePermit,
}

impl Room {
    pub fn new(max_connections: usize) -> Self {
        let crowded = max_connections.div_ceil(10);
        Self {
            roomy_seats: Arc::new(Semaphore::new(max_connections - crowded)),
            crowded_seats: Arc::new(Semaphore::new(crowded)),
            evictions: Semaphore::new(0),
        }
    }

    /// A free seat, or else an idle connection's, or else a crowded one as soon as there is one.
    pub async fn seat(&self) -> Seat {
        if self.roomy_seats.available_permits() == 0
            && self.evict_one()
            && let Ok(seat) = timeout(EVICTION_TIME, self.take(false)).await
        {
            return seat;
        }
        tokio::select! {
            biased;
            seat = self.take(false) => seat,
            seat = self.take(true) => seat,
        }
    }

    /// For an idle connection: resolves when a new one needs its seat.
    pub async fn evicted(&self) {
        sleep(EVICTABLE_AFTER).await;
        let eviction = self.evictions.acquire().await;
        eviction.expect("the semaphore is never closed").forget();
    }

    /// Returns false if no connection is idle.
    fn evict_one(&self) -> bool {
        self.evictions.add_permits(1);
        let untaken = self.evictions.forget_permits(usize::MAX);
        untaken == 0
    }

    async fn take(&self, crowded: bool) -> Seat {
        let seats = if crowded {
            &self.crowded_seats
        } else {
            &self.roomy_seats
        };
        let permit = seats.clone().acquire_owned().await;
        Seat {
            crowded,
            _permit: permit.expect("the semaphore is never closed"),
        }
    }
}
