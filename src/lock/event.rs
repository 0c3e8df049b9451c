//! What streams hear of a lease.

use serde::{Deserialize, Serialize};

use super::{names::Owner, time::Fence};

/// How a key changed hands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum EventKind {
    Acquired,
    Released,
    Expired,
    Forced,
}

impl EventKind {
    /// The name that event streams use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Acquired => "acquired",
            Self::Released => "released",
            Self::Expired => "expired",
            Self::Forced => "forced",
        }
    }
}

/// The start or the end of a lease.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// To which grant.
    pub fence: Fence,
    /// Whose it was.
    pub owner: Option<Owner>,
    /// How long it had been held, in microseconds.
    pub age_micros: u64,
}
