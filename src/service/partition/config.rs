//! What a partition is told about the node that it runs on.

use crate::{
    service::{
        limits::{Limits, Load},
        setup::Identity,
    },
    store::Capabilities,
};

/// What never changes.
#[derive(Clone)]
pub struct Config {
    pub identity: Identity,
    pub limits: Limits,
    pub store: Capabilities,
    /// How many partitions the node has.
    pub partitions: usize,
}

/// What the rest of the node is doing.
#[derive(Default)]
pub struct Surroundings {
    /// The load of the other partitions.
    pub load: Load,
    /// Event streams are open.
    pub watching: bool,
}
