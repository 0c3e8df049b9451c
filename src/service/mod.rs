//! The lock service: batches requests, queues waiters, commits to the store and recovers from it.
//!
//! [`Service`] is the front. Behind it, one state machine for each `partition` does the work, by
//! the four steps of the classic Redis lock.

mod answer;
mod events;
mod front;
mod health;
mod history;
mod inquiries;
mod limits;
mod list;
mod metrics;
mod mirror;
mod node;
mod partition;
mod partitions;
mod request;
mod setup;
mod shelves;
mod spanning;
mod tickets;
mod watch;

pub use self::{
    answer::{Grant, KeyState, Outage, Refusal},
    events::{LockEvent, Topic, Update},
    front::Service,
    health::{Missing, Obstacle, Readiness},
    history::{Endings, HistoryQuery},
    limits::{Limit, Limits},
    list::{ListQuery, Listing},
    request::Acquire,
    setup::{Identity, Setup},
    tickets::SealedTicket,
    watch::Watch,
};
