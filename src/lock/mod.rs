//! The rules of locking: what a record may become, given a request and the time.
//!
//! Nothing here does I/O, reads a clock or draws a random number. The service
//! opens a [`Draft`] of a key's [`Record`], applies requests to it, and asks a
//! store to keep the result.

mod draft;
mod holder;
mod merge;
mod names;
mod queue;
mod record;
mod time;

pub use draft::{Draft, Event, EventKind, Removal, Verdict};
pub use holder::{Claim, Holder, Mode};
pub use merge::{Grave, Memory};
pub use names::{Key, Lease, Owner, deserialize_parsed};
pub use queue::{DELEGATE_LIFE, Delegate, LineSummary};
pub use record::{Record, Unreadable};
pub use time::{Fence, MILLISECOND, Micros, SECOND, Stamp, Ttl, micros};

/// Tells one running server from the others that share its store.
pub type NodeId = u64;

/// A value that a type of this module cannot hold. The text names the cause and the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);
