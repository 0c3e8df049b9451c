//! What a node is started with.

use std::sync::Arc;

use super::limits::Limits;
use crate::{
    lock::NodeId,
    store::{Backend, Journal, Origin, Saved},
};

/// All that a [`Service`](super::Service) needs.
pub struct Setup {
    /// The partitions of its store.
    pub backends: Vec<Backend>,
    /// Who it is.
    pub identity: Identity,
    /// How much it takes on.
    pub limits: Limits,
    /// Where it saves what must outlive it, if anywhere.
    pub journal: Option<Arc<dyn Journal>>,
    /// What dead nodes have left it, for each partition. It can be empty.
    pub inherited: Vec<Saved>,
}

/// One run of a node.
#[derive(Debug, Clone)]
pub struct Identity {
    /// It must be new to the store.
    pub id: NodeId,
    /// What operators know the node by.
    pub name: String,
    /// The moment of the start.
    pub origin: Origin,
}
