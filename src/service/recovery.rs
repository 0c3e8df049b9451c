//! Notices that the store may have lost leases, and writes back what this node knows.
//!
//! The store begins a new epoch whenever its data may be gone or old. Every commit compares the
//! epoch, and for a grace of two seconds the store takes only write-backs and renewals. Nodes
//! probe ten times a second, so each has put its leases back before anyone can take their keys.

use super::{
    batch::{Batch, Kind},
    clock::StoreClock,
    engine::Engine,
};
use crate::{
    lock::{MILLISECOND, Micros, SECOND},
    store::Header,
};

/// A node that has just started cannot tell that the store's clock has stepped. It gives the
/// others this long to say so.
const SETTLING: Micros = 300 * MILLISECOND;
/// After a longer silence, the store has forgotten that this node is watching events.
const WATCH_LIFE: Micros = 2 * SECOND;

impl Engine {
    /// When the grace ends, on the node's clock.
    pub fn grace_end(&self) -> Micros {
        self.clock
            .local(self.header.grace_until + MILLISECOND)
            .max(self.connection.settled_at)
    }

    pub fn in_grace(&self) -> bool {
        self.now < self.grace_end()
    }

    /// Takes in the store's state from a receipt.
    pub fn observe(&mut self, batch: &Batch, header: &Header, sample: StoreClock) {
        let joining = self.header.epoch == 0;
        let step = if joining {
            None
        } else {
            self.clock.step_to(&sample)
        };
        let same_epoch = header.epoch == self.header.epoch;
        let silence = self.now - std::mem::replace(&mut self.connection.last_receipt, self.now);
        self.connection.round_trip = self.now - batch.sent;

        if same_epoch {
            self.header.last_stamp = self.header.last_stamp.max(header.last_stamp);
        }
        if (same_epoch && step.is_some()) || (!same_epoch && batch.kind != Kind::Rejoin) {
            // Commits in flight may still add to what has to be written back, so let them land.
            self.connection.trusted = false;
            self.connection.clock_stepped = same_epoch;
            self.connection.probe_at = self.now;
            return;
        }

        if !joining && !same_epoch {
            self.recall(header, step);
        }
        if joining || step.is_some() {
            self.clock = sample;
        } else {
            self.clock.refine(sample);
        }
        if joining {
            self.connection.settled_at = if self.shared { self.now + SETTLING } else { 0 };
            self.node
                .health
                .set_store_id(self.partition, header.store_id);
        }
        if header.mute && !self.header.mute {
            tracing::warn!(
                "Redis carries no notices here, so waiters poll and events stay on their own node"
            );
        }
        self.header = Header {
            last_stamp: self.header.last_stamp.max(header.last_stamp),
            ..header.clone()
        };

        let mut gap = !joining && (!same_epoch || (self.shared && silence > WATCH_LIFE));
        if batch.kind == Kind::Rejoin {
            (self.connection.trusted, self.connection.clock_stepped) = (true, false);
            gap |= self.connection.down.take().is_some();
            self.node.health.store_up(self.partition, &self.node.events);
        }
        if gap || joining || self.header.mute || self.in_grace() {
            self.peers.deaf_until(self.now);
        }
        // Notices may have been missed, so any stream and any kept record may be out of date.
        if gap && self.connection.trusted {
            self.slots.review_all();
            self.node.events.lag_all();
        }
    }

    /// Works out what to write back into the epoch that `header` begins.
    fn recall(&mut self, header: &Header, step: Option<i64>) {
        // The store still has every write up to this stamp, on the clock that it was made for.
        let continues = header.previous_epoch == self.header.epoch && step.is_none();
        let (intact, shift) = (
            if continues { header.survived } else { 0 },
            step.unwrap_or(0),
        );
        self.slots.lose_after(intact, shift);
        for (key, memory) in self.ledger.recall(shift) {
            self.slots.memories.entry(key).or_default().push(memory);
        }
        self.node.metrics.recoveries.inc();
        let (write_backs, clock_step_ms) = (self.slots.unrestored(), step.map(|step| step / 1000));
        tracing::warn!(
            partition = self.partition,
            write_backs,
            clock_step_ms,
            "the store may have lost leases; recovering"
        );
    }
}
