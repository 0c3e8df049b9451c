//! The queue across nodes.
//!
//! Waiters stay in the memory of their node, in one order on all keys: arrival, then node. A
//! record holds only one [`Delegate`] for each node, so it does not grow with the queue, and a
//! dead node costs one timeout however many waiters it had.

use serde::{Deserialize, Serialize};

use super::{Claim, Draft, MILLISECOND, Micros, NodeId, Record, SECOND};

/// How long a delegate keeps its place without a refresh.
pub const DELEGATE_LIFE: Micros = 2500 * MILLISECOND;

/// What other nodes need to know of one node's waiters on one key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineSummary {
    /// The arrival of the first waiter.
    pub first: Micros,
    /// The arrival of the first waiter that a reader must not pass.
    pub first_barrier: Option<Micros>,
    /// The arrival of the last waiter.
    pub last: Micros,
    /// How many wait.
    pub count: u32,
}

/// Stands in a record for all the waiters of one node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delegate {
    /// The node.
    pub node: NodeId,
    /// Its waiters.
    pub line: LineSummary,
    /// When the node counts as dead.
    pub deadline: Micros,
}

impl Record {
    /// How many waiters the delegates stand for.
    pub fn waiting(&self) -> u64 {
        self.queue
            .iter()
            .map(|delegate| u64::from(delegate.line.count))
            .sum()
    }
}

impl Draft {
    /// An arrival behind every counted waiter, even if this node's idea of the time is late.
    pub fn next_arrival(&self) -> Micros {
        let behind = self
            .record
            .queue
            .iter()
            .map(|delegate| delegate.line.last.saturating_add(1));
        behind.fold(self.now, Micros::max)
    }

    /// Publishes this node's waiters, and refreshes their deadline when that is free or due.
    pub fn delegate(&mut self, line: Option<LineSummary>) {
        let node = self.node;
        let current = self
            .record
            .queue
            .iter()
            .find(|delegate| delegate.node == node);
        // A deadline that is too far off was set before the clock stepped back.
        let due = current.is_some_and(|own| {
            own.refresh_at() <= self.now || own.deadline > self.now + DELEGATE_LIFE + SECOND
        });
        if self.changed || due || current.map(|delegate| delegate.line) != line {
            let deadline = self.now + DELEGATE_LIFE;
            self.record.queue.retain(|delegate| delegate.node != node);
            self.record.queue.extend(line.map(|line| Delegate {
                node,
                line,
                deadline,
            }));
            self.changed = true;
        }
    }

    /// Whether a waiter of another node goes before a claim that came at `arrival`.
    ///
    /// Readers at the head go together: one may pass others while there is `room` for them all.
    pub(super) fn must_yield(&self, claim: &Claim, arrival: Micros, room: usize) -> bool {
        let mut passed = 0;
        self.record
            .queue
            .iter()
            .filter(|other| other.node != self.node)
            .any(|other| {
                let before = |theirs: Micros| (theirs, other.node) < (arrival, self.node);
                if !before(other.line.first) {
                    return false;
                }
                passed += other.line.count as usize;
                !claim.is_plain_reader()
                    || other.line.first_barrier.is_some_and(before)
                    || passed >= room
            })
    }
}

impl Delegate {
    /// When its node should refresh it: early enough to outlast a commit that times out.
    pub fn refresh_at(&self) -> Micros {
        self.deadline.saturating_sub(1600 * MILLISECOND)
    }
}
