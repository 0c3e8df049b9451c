//! The rules of locking: what a record may become, given a request and the time.
//!
//! Nothing here does I/O, reads a clock or draws a random number. The service opens a [`Draft`] of
//! each key's [`Record`], applies requests to a [`Set`] of drafts, and asks a store to keep the result.

mod board;
mod claim;
mod draft;
mod effects;
mod event;
mod holder;
mod memory;
mod names;
mod queue;
mod record;
mod set;
mod sorted;
mod time;
mod verdict;

pub use board::{Board, Withdrawal};
pub use claim::{Claim, MAX_PRIORITY, Mode, Priority};
pub use draft::Draft;
pub use effects::{Effects, End, Ending, Force, Removal};
pub use event::{Event, EventKind};
pub use holder::{Extras, Holder};
pub use memory::{Grave, Memory};
pub use names::{Account, Invalid, Key, Keys, Lease, NodeId, Owner, deserialize_parsed};
pub use queue::{
    Delegate, Line, LineSummary, Place, Purpose, Queue, Rank, Ticket, WAITERS_SHOWN, Waiter,
    WaiterId,
};
pub use record::{Record, Unreadable};
pub use set::{Finding, Holders, NotHeld, Positions, Set};
pub use time::{Fence, NodeTime, Stamp, StoreTime, Ttl};
pub use verdict::Verdict;
