//! Connections: how many there are, how long they live, and how they end.
//!
//! `axum::serve` is not used: it has no limit on connections, no time limits and no shutdown deadline.

mod accept;
mod activity;
mod bare_errors;
mod bodies;
mod exchange;
mod lane;
mod room;
mod seldom;
mod socket;

pub use self::accept::serve;
