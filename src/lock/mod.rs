//! The rules of locking: what a record may become, given a request and the time.
//!
//! Nothing here does I/O, reads a clock or draws a random number. The service opens a [`Draft`] of
//! each key's [`Record`], applies requests to a [`Set`] of drafts, and asks a store to keep the result.

mod draft;
mod event;
mod holder;
mod memory;
mod names;
mod queue;
mod record;
mod set;
mod time;
mod verdict;

pub use draft::{Draft, Removal};
pub use event::{Event, EventKind};
pub use holder::{Claim, Holder, Mode};
pub use memory::{Grave, Memory};
pub use names::{Invalid, Key, Keys, Lease, NodeId, Owner, deserialize_parsed};
pub use queue::{Delegate, Line, LineSummary, Place, Queue, Ticket, WaiterId};
pub use record::{Record, Unreadable};
pub use set::{Holders, NotHeld, Set};
pub use time::{Fence, NodeTime, Stamp, StoreTime, Ttl};
pub use verdict::Verdict;
