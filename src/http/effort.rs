//! About how long it takes to read or write a large body, which has to wait for its turn.

use std::time::Duration;

use crate::service::KeyState;

const BYTE: Duration = Duration::from_nanos(8);

/// One holder in a state, or one lease in the history, without its owner.
const LEASE: Duration = Duration::from_nanos(700);

pub fn to_parse(body: &[u8]) -> Duration {
    BYTE * body.len() as u32
}

pub fn to_show_state(state: &KeyState) -> Duration {
    to_show_leases(state.holders.len() + state.waiters.as_ref().map_or(0, Vec::len))
}

pub fn to_show_leases(count: usize) -> Duration {
    LEASE * count as u32
}
