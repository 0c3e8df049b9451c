//! One partition on one node: a state machine with no I/O and no clock, and the task that drives it.
//!
//! `machine` takes an `input` and the time, and is polled for `output`. Its parts each own their state:
//!
//! | Part | Has |
//! |---|---|
//! | `session` | How things stand with the store: the `link`, the `trail` of stamps, the `clock`, the `silence` of nodes, and the `roll_call` that keeps the `roll` |
//! | `cache` | The records in which this node has a part, and their `timers` |
//! | `inbox`, `waiters`, `flights` | Every request: not yet decided, in line, or riding on a commit |
//! | `recovery` | What to write back if the store forgets |
//! | `copies` | What is in the state folder: long leases, and the `standing` that is the next node's `heritage` |
//! | `sweep`, `orphans` | What dead nodes and callers have left behind |
//!
//! Three passes work on those parts:
//!
//! | Pass | Does |
//! |---|---|
//! | `steps` | Draws up a `batch`. `planner` picks the work, by the `agenda` and the turns of `bulk` work, and `acquires` and `operations` put it to the rules |
//! | `intake` | Takes in what the store says of a batch, and the `notes` of other nodes |
//! | `refusals` | Takes requests out between batches |

mod acquires;
mod agenda;
mod batch;
mod bulk;
mod cache;
mod clock;
mod config;
mod copies;
mod driver;
mod flights;
mod handle;
mod heritage;
mod inbox;
mod input;
mod intake;
mod interest;
mod life;
mod link;
mod machine;
mod notes;
mod operations;
mod orphans;
mod output;
mod parts;
mod planner;
mod recovery;
mod refusals;
mod report;
mod roll;
mod roll_call;
mod session;
mod silence;
mod slew;
mod standing;
mod steps;
mod sweep;
mod timers;
mod trail;
mod waiters;

#[cfg(test)]
mod samples;

pub use handle::{Call, Handle, Moment};
