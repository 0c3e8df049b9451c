//! What the stores take from the machine: randomness and the time.

use super::model::Circumstances;
use crate::lock::StoreTime;

/// A random id for a store or an epoch: never 0, and small enough for Lua to keep exact.
pub fn random_id() -> u64 {
    rand::random_range(1..1 << 48)
}

/// The clock of the embedded stores.
fn wall_clock() -> StoreTime {
    StoreTime::ZERO + std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// What an embedded store adds to a commit. It is always on the same server.
pub fn circumstances() -> Circumstances {
    Circumstances {
        now: wall_clock(),
        server: 0,
        random: random_id(),
    }
}
