//! One partition on one node: a state machine with no I/O and no clock, and the task that drives it.
//!
//! `machine` takes inputs and the time, and is polled for outputs. Its parts each own their state:
//!
//! | Part | Has |
//! |---|---|
//! | `session` | How things stand with the store: its `clock`, and the `roll_call` that keeps the `roll` |
//! | `cache` | The records in which this node has a part |
//! | `inbox`, `waiters`, `flights` | Every request: not yet decided, in line, or riding on a commit |
//! | `recovery` | What to write back if the store forgets |
//! | `copies` | What is in the state folder: long leases, and the node's `standing` |
//! | `sweep`, `orphans` | What dead nodes and callers have left behind |
//!
//! Two passes work on those parts. `steps` draws up a `batch`: `planner` picks the requests, and
//! `acquires` and `operations` put them to the rules. `intake` takes in what the store says of it.

mod acquires;
mod agenda;
mod batch;
mod cache;
mod clock;
mod config;
mod copies;
mod driver;
mod flights;
mod inbox;
mod intake;
mod machine;
mod notes;
mod operations;
mod orphans;
mod output;
mod parts;

mod planner;
mod recovery;
mod roll;
mod roll_call;
mod session;
mod standing;
mod steps;
mod sweep;
mod waiters;

#[cfg(test)]
mod samples;

pub use driver::{Call, Handle};
