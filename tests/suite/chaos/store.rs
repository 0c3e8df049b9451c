//! What the fault runs need from a shared store.

use std::fmt::Debug;

use fastrand::Rng;

use crate::support::Proxy;

/// Faults overlap, so each step must cope with servers that other faults have killed or frozen.
pub trait Store {
    type Fault: Copy + Debug;
    /// What it takes to end a fault.
    type Harm;

    fn faults(&self) -> Vec<Self::Fault>;
    fn url_for(&self, node: usize) -> String;
    /// The proxy through which only `node` reaches the store, if it has one.
    fn link_of(&self, node: usize) -> Option<&Proxy>;
    /// Whether a set can span partitions.
    fn is_partitioned(&self) -> bool;
    /// `None` if the fault is not possible just now.
    async fn begin(&mut self, fault: Self::Fault, rng: &mut Rng) -> Option<Self::Harm>;
    async fn end(&mut self, harm: Self::Harm);
    /// Waits, once every fault has ended, until the store is as it was at first.
    async fn heal(&mut self);
}
