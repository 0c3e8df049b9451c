//! The four steps of the classic Redis lock. Every request takes them, on every store.
//!
//! 1. [`setnx`]: a record that this node has not seen is taken to be absent, and is written only if so.
//! 2. [`stale_check`]: in a record that is there, leases whose term is over do not count.
//! 3. [`getset_compare`]: that record is replaced only if it is still the one that was read.
//! 4. [`timed_release`]: a holder is removed only by its own lease, within its term.

use crate::{
    lock::{Draft, Key, Lease},
    store::{Change, Stored, Write},
};

/// Writes a key's record only if it has none, so a free key costs one round trip and no read.
///
/// The lease and its expiry are in the one value, so no crash can leave a lock without an end.
pub fn setnx(key: Key, write: Write) -> Change {
    Change {
        key,
        expected: None,
        write,
        group: 0,
        reserve: false,
    }
}

/// Drops the holders whose term is over.
///
/// The draft's time is one that the store's own clock has reached. The commit carries it as
/// `not_before` and the store checks it, so no node's clock can end a lease early.
pub fn stale_check(draft: &mut Draft) {
    draft.drop_stale();
}

/// Writes a key's record only if it is still the one that was `read`.
///
/// Unlike a GETSET, a loser writes nothing: it gets the current record back, and decides again.
pub fn getset_compare(key: Key, read: &Stored, write: Write) -> Change {
    Change {
        expected: Some(read.stamp),
        ..setnx(key, write)
    }
}

/// Removes the holder with this `lease` if it is still within its term, and says whether it was.
///
/// The end of that term becomes the commit's `not_after`, so a late release changes nothing.
pub fn timed_release(draft: &mut Draft, lease: &Lease, lift_min_hold: bool) -> bool {
    draft.release(lease, lift_min_hold)
}
