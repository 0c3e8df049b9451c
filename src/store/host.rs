//! What the stores take from the machine: randomness and the time.

use super::{
    clock::SteadyClock,
    contract::{Commit, Receipt, Secret, Stored},
    model::{Circumstances, Model},
};
use crate::lock::Key;

/// A random id for a store or an epoch: never 0, and small enough for Lua to keep exact.
pub fn random_id() -> u64 {
    rand::random_range(1..1 << 48)
}

/// A new secret. The thread's generator is a cryptographic one, seeded by the system.
pub fn random_secret() -> Secret {
    Secret(rand::random())
}

/// Runs a commit of an embedded store, which is always on the same server and keeps its own steady time.
pub fn commit(
    model: &mut Model,
    clock: &SteadyClock,
    commit: &Commit,
    on_write: impl FnMut(&Key, Option<&Stored>),
) -> Receipt {
    let circumstances = Circumstances {
        now: clock.now(),
        server: 0,
        random: random_id(),
        secret: random_secret(),
    };
    let mut receipt = model.commit(commit, circumstances, on_write).receipt;
    receipt.header.clock.offset += clock.ahead_of_wall();
    receipt
}
