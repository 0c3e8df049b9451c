//! The lock service: batches requests, queues waiters, commits to the store and recovers from it.
//!
//! [`Service`] is the front. Behind it, one state machine for each `partition` does the work, by
//! the four steps of the classic Redis lock.

mod answer;
mod events;
mod front;
mod health;
mod limits;
mod list;
mod metrics;
mod node;
mod partition;
mod partitions;
mod request;
mod setup;
mod spanning;
mod watch;

pub use self::{
    answer::{Grant, KeyState, Outage, Refusal},
    events::{LockEvent, Topic, Update},
    front::Service,
    health::{Missing, Obstacle, Readiness},
    limits::{Limit, Limits},
    list::Listing,
    request::Acquire,
    setup::{Identity, Setup},
    watch::Watch,
};
