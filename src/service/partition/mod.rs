//! One partition on one node: a state machine with no I/O and no clock, and the task that drives it.
//!
//! `machine` takes inputs and the time, and is polled for outputs. Its parts each own their state:
//!
//! | Part | Has |
//! |---|---|
//! | `session` | How things stand with the store, and its `clock` |
//! | `cache` | The records in which this node has a part |
//! | `inbox`, `waiters`, `flights` | Every request: not yet decided, in line, or riding on a commit |
//! | `recovery` | What to write back if the store forgets |
//! | `peers`, `sweep`, `orphans` | What dead nodes and callers have left behind |
//!
//! Two passes work on those parts. `steps` draws up a `batch`, with `planner` deciding each request.
//! `intake` takes in what the store says of it.

mod agenda;
mod batch;
mod cache;
mod clock;
mod config;
mod driver;
mod flights;
mod inbox;
mod intake;
mod machine;
mod notes;
mod orphans;
mod output;
mod peers;
mod planner;
mod recovery;
mod session;
mod steps;
mod sweep;
mod waiters;

#[cfg(test)]
mod samples;

pub use driver::{Call, Handle};
