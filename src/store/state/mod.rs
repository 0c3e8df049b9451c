//! What a node on a shared store keeps on its own machine, so that it outlives the node.

mod folder;
mod journal;
mod log;

pub use self::{
    folder::StateFolder,
    journal::{Entry, Journal, Saved},
};
