//! Putting back what the store has lost, from what the nodes remember.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    claim::Mode,
    holder::Holder,
    time::{Fence, Stamp, StoreTime},
};

/// A node remembers only the last record that it saw of a key, so on a hot key the newest graves
/// are enough, and the record stays small.
const MAX_GRAVES: usize = 128;

/// One thing that a node knows about a key.
#[derive(Debug, Clone)]
pub enum Memory {
    /// This holder was there.
    Holder(Holder),
    /// The holder with this fence has left, if it has not changed since this version.
    Gone(Fence, Stamp),
}

/// Keeps out a lease that has ended, should another node still remember it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grave {
    /// The fence of that lease.
    pub fence: Fence,
    /// Its newest version that is known to have ended.
    pub version: Stamp,
    /// When the grave can go.
    pub until: StoreTime,
}

impl Grave {
    pub(super) fn covers(&self, holder: &Holder) -> bool {
        self.fence == holder.fence
            && holder
                .version
                .is_some_and(|version| version <= self.version)
    }

    pub(super) fn add_to(self, graves: &mut Vec<Self>) {
        let position = graves.partition_point(|other| other.fence <= self.fence);
        graves.insert(position, self);
        graves.drain(..graves.len().saturating_sub(MAX_GRAVES));
    }
}

/// Merges a remembered holder into `holders`, and says whether that changed them.
pub(super) fn restore(
    remembered: &Holder,
    holders: &mut SmallVec<[Holder; 1]>,
    graves: &[Grave],
) -> bool {
    if let Some(stored) = holders
        .iter_mut()
        .find(|stored| stored.fence == remembered.fence)
    {
        let merged = merge(stored, remembered);
        let changed = merged != *stored;
        *stored = merged;
        return changed;
    }
    // Two rivals never held together, so the one with the lower fence had ended.
    let succeeded =
        |other: &Holder| are_rivals(other, remembered) && other.fence > remembered.fence;
    if graves.iter().any(|grave| grave.covers(remembered)) || holders.iter().any(succeeded) {
        return false;
    }
    holders.retain(|other| !are_rivals(other, remembered));
    let position = holders.partition_point(|other| other.fence < remembered.fence);
    holders.insert(position, remembered.clone());
    true
}

/// Readers over their limit are no rivals: which of them has ended is not known, and too many is safe.
fn are_rivals(a: &Holder, b: &Holder) -> bool {
    let one_lease_twice = a.lease == b.lease && !a.ended && !b.ended;
    a.mode == Mode::Exclusive || b.mode == Mode::Exclusive || one_lease_twice
}

/// Two versions of one lease, as one.
fn merge(stored: &Holder, remembered: &Holder) -> Holder {
    let newer = if stored.version > remembered.version {
        stored
    } else {
        remembered
    };
    let mut merged = newer.clone();
    // A lease can be renewed during a recovery from a version that misses its latest change.
    if !remembered.tentative {
        merged.expires_at = merged.expires_at.max(remembered.expires_at);
    }
    merged.ended = stored.ended || remembered.ended;
    merged
}
