//! Putting back what the store has lost, from what the nodes remember.

use serde::{Deserialize, Serialize};

use super::{Draft, Fence, Holder, Micros, Mode, NodeId, SECOND, Stamp};

/// How long a grave waits for the write-backs of other nodes.
pub(super) const GRAVE_LIFE: Micros = 5 * SECOND;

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
    pub until: Micros,
}

impl Grave {
    fn covers(&self, holder: &Holder) -> bool {
        self.fence == holder.fence
            && holder
                .version
                .is_some_and(|version| version <= self.version)
    }
}

impl Draft {
    /// Merges a memory into the record. Memories give the same holders in any order.
    pub fn write_back(&mut self, memory: &Memory) {
        match memory {
            Memory::Holder(holder) => self.restore(holder),
            Memory::Gone(fence, version) => {
                self.bury(Grave {
                    fence: *fence,
                    version: *version,
                    until: self.now + GRAVE_LIFE,
                });
            }
        }
    }

    /// Makes this node answer for the holders whose own node `is_gone`. Their terms stay as they are.
    pub fn adopt(&mut self, is_gone: impl Fn(NodeId) -> bool) {
        for holder in &mut self.record.holders {
            if holder.writer != self.node && is_gone(holder.writer) {
                (holder.writer, holder.version, self.changed) = (self.node, None, true);
            }
        }
    }

    fn bury(&mut self, grave: Grave) {
        self.record.holders.retain(|holder| !grave.covers(holder));
        let graves = &mut self.record.graves;
        graves.insert(
            graves.partition_point(|other| other.fence <= grave.fence),
            grave,
        );
        graves.drain(..graves.len().saturating_sub(MAX_GRAVES));
        self.changed = true;
    }

    fn restore(&mut self, remembered: &Holder) {
        let holders = &mut self.record.holders;
        if let Some(stored) = holders
            .iter_mut()
            .find(|stored| stored.fence == remembered.fence)
        {
            let merged = merge(stored, remembered);
            self.changed |= merged != *stored;
            *stored = merged;
            return;
        }
        // Two rivals never held together, so the one with the lower fence had ended. Readers
        // over their limit all stay: which of them has ended is not known, and too many is safe.
        let rival = |other: &Holder| {
            other.mode == Mode::Exclusive
                || remembered.mode == Mode::Exclusive
                || (other.lease == remembered.lease && !other.ended && !remembered.ended)
        };
        let buried = self
            .record
            .graves
            .iter()
            .any(|grave| grave.covers(remembered));
        if buried
            || holders
                .iter()
                .any(|other| rival(other) && other.fence > remembered.fence)
        {
            return;
        }
        holders.retain(|other| !rival(other));
        holders.insert(
            holders.partition_point(|other| other.fence < remembered.fence),
            remembered.clone(),
        );
        self.changed = true;
    }
}

/// Two versions of one lease, as one.
fn merge(stored: &Holder, remembered: &Holder) -> Holder {
    // The remembered times are the ones to trust: they have been carried over any clock step.
    let mut merged = if stored.version > remembered.version {
        stored
    } else {
        remembered
    }
    .clone();
    // A lease can be renewed during a recovery from a version that misses its latest change.
    if !remembered.tentative {
        merged.expires_at = merged.expires_at.max(remembered.expires_at);
    }
    merged.ended = stored.ended || remembered.ended;
    merged
}
