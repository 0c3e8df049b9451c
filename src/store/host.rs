//! What the stores take from the machine: randomness and the time.

use super::{clock::SteadyClock, model::Circumstances};

/// A random id for a store or an epoch: never 0, and small enough for Lua to keep exact.
pub fn random_id() -> u64 {
    rand::random_range(1..1 << 48)
}

/// What an embedded store adds to a commit. It is always on the same server.
pub fn circumstances(clock: &SteadyClock) -> Circumstances {
    Circumstances {
        now: clock.now(),
        server: 0,
        random: random_id(),
    }
}
