//! How far a node has come in stopping.

use crate::service::request::{Request, Stage};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Life {
    Serving,
    /// Acquires are sent elsewhere, and leases stay as they are.
    Closing,
    /// It takes no more requests, and waits for the commits in flight, so as to know all of its leases.
    Draining,
    /// It has saved them, and waits for the other nodes to take them over.
    Leaving,
    Left,
}

impl Life {
    pub fn turns_away(self, request: &Request) -> bool {
        // Nobody could tell the caller of a kept place that it has lost it.
        let is_try = request
            .as_acquire()
            .is_some_and(|(_, stage)| stage != Stage::Keep);
        self > Self::Closing || (self == Self::Closing && is_try)
    }
}
