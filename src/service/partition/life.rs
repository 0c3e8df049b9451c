//! How far a node has come in stopping.

use crate::service::request::Request;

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
        self > Self::Closing || (self == Self::Closing && request.is_acquire())
    }
}
