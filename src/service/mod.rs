//! The lock service: batches requests, queues waiters, commits to the store and recovers from it.
//!
//! [`Service`] is the front. Behind it, one state machine for each `partition` does the work, by
//! the four steps of the classic Redis lock.

mod answer;
mod events;
mod front;
mod health;
mod history;
mod hub;
mod inquiries;
mod lane;
mod limits;
mod list;
mod metrics;
mod mirror;
mod node;
mod pace;
mod partition;
mod partitions;
mod request;
mod setup;
mod shelves;
mod spanning;
mod tally;
mod tickets;
mod watch;

pub use self::{
    answer::{Grant, KeyState, Outage, Refusal},
    events::{LockEvent, Topic, Update},
    front::Service,
    health::{Missing, Obstacle, Readiness},
    history::{Endings, HistoryQuery},
    lane::Lane,
    limits::{Limit, Limits, Quota, Resource},
    list::{ListQuery, Listing},
    pace::Pace,
    request::Acquire,
    setup::{Identity, Setup},
    tickets::SealedTicket,
    watch::Watch,
};
