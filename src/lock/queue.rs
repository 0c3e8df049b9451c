//! The order of the queue.
//!
//! Waiters have one order on all keys: by ticket, then by node, then by arrival at that node. That
//! is why sets cannot deadlock. They stay in the memory of their node, in a [`Queue`]. A record holds
//! only one [`Delegate`] for each node, so it does not grow with the queue, and a dead node costs one
//! timeout however many waiters it had.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{
    holder::Claim,
    names::{Key, Lease, NodeId},
    time::{Fence, StoreTime},
};
use crate::timing::REFRESH_MARGIN;

/// A waiter's place in the order that all nodes share. It is about the time of its first arrival.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(pub u64);

/// Rises in the order of arrival at one node.
pub type WaiterId = u64;

/// A waiter's place among those of its own node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Its ticket.
    pub ticket: Ticket,
    /// Who has it.
    pub waiter: WaiterId,
}

/// The waiters of one node.
#[derive(Default)]
pub struct Queue {
    lines: HashMap<Key, Line>,
    places: usize,
}

/// The waiters of one node for one key. Never empty.
#[derive(Default)]
pub struct Line {
    order: BTreeSet<Place>,
    /// Those that a reader on another node must not pass.
    barriers: BTreeSet<Place>,
    /// Those whose lease may be granted through another request.
    named: BTreeSet<(Lease, WaiterId)>,
}

/// What other nodes need to know of a [`Line`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineSummary {
    /// The ticket of the first waiter.
    pub first: Ticket,
    /// The ticket of the first waiter that a reader must not pass.
    pub first_barrier: Option<Ticket>,
    /// The ticket of the last waiter.
    pub last: Ticket,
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
    pub deadline: StoreTime,
}

impl Ticket {
    /// Stands for no earlier place at all.
    pub const LAST: Self = Self(Fence::MAX);

    /// The ticket of someone who arrives at `time` and finds no queue.
    pub fn at(time: StoreTime) -> Self {
        Self(time.as_micros())
    }

    /// A ticket behind all of `lines`, even if `now` is a late idea of the time.
    pub(super) fn behind(lines: impl Iterator<Item = LineSummary>, now: StoreTime) -> Self {
        let after_last = lines.map(|line| Self(line.last.0.saturating_add(1)));
        after_last.fold(Self::at(now), Self::max)
    }
}

impl Queue {
    /// Puts a waiter in the line of each of `keys`.
    ///
    /// `in_set` if it waits for more than one key, here or elsewhere. `named` if its caller chose the lease.
    pub fn join(&mut self, place: Place, keys: &[Key], claim: &Claim, in_set: bool, named: bool) {
        let is_barrier = in_set || !claim.is_plain_reader();
        for key in keys {
            let line = self.lines.entry(key.clone()).or_default();
            assert!(line.order.insert(place), "a waiter joins a line once");
            if is_barrier {
                line.barriers.insert(place);
            }
            if named {
                line.named.insert((claim.lease.clone(), place.waiter));
            }
        }
        self.places += keys.len();
    }

    /// Takes out a waiter that has joined.
    pub fn leave(&mut self, place: Place, keys: &[Key], claim: &Claim) {
        let named = (claim.lease.clone(), place.waiter);
        for key in keys {
            let line = self
                .lines
                .get_mut(key)
                .expect("a waiter is in line for each of its keys");
            line.order.remove(&place);
            line.barriers.remove(&place);
            line.named.remove(&named);
            if line.order.is_empty() {
                self.lines.remove(key);
            }
        }
        self.places -= keys.len();
    }

    /// The line for `key`, if anyone waits for it.
    pub fn line(&self, key: &Key) -> Option<&Line> {
        self.lines.get(key)
    }

    /// The sum of the lengths of all lines.
    pub fn places(&self) -> usize {
        self.places
    }
}

impl Line {
    /// Who is next.
    pub fn head(&self) -> Place {
        *self.order.first().expect("a line is never empty")
    }

    /// The waiters, in order.
    pub fn waiters(&self) -> impl Iterator<Item = WaiterId> {
        self.order.iter().map(|place| place.waiter)
    }

    /// Whether any waiter has named its lease.
    pub fn has_named(&self) -> bool {
        !self.named.is_empty()
    }

    /// The waiters that have named `lease`.
    pub fn naming(&self, lease: &Lease) -> impl Iterator<Item = WaiterId> + use<'_> {
        let range = (lease.clone(), WaiterId::MIN)..=(lease.clone(), WaiterId::MAX);
        self.named.range(range).map(|(_, waiter)| *waiter)
    }

    /// What other nodes need to know of it.
    pub fn summary(&self) -> LineSummary {
        LineSummary {
            first: self.head().ticket,
            first_barrier: self.barriers.first().map(|place| place.ticket),
            last: self.order.last().expect("a line is never empty").ticket,
            count: self.order.len() as u32,
        }
    }
}

impl Delegate {
    /// When its node should refresh it.
    pub fn refresh_at(&self) -> StoreTime {
        self.deadline - REFRESH_MARGIN
    }
}

/// Everyone who waits for one key, as `node` sees them.
pub(super) struct Waiting<'a> {
    pub node: NodeId,
    pub line: Option<&'a Line>,
    pub delegates: &'a [Delegate],
}

impl Waiting<'_> {
    /// The lines of all nodes.
    pub fn lines(&self) -> impl Iterator<Item = LineSummary> {
        let elsewhere = self.elsewhere().map(|delegate| delegate.line);
        elsewhere.chain(self.line.map(Line::summary))
    }

    /// Whether someone goes before a claim at `place`, on a key with `room` for more holders.
    ///
    /// Readers at the head go together: one may pass those on other nodes if there is room for them all.
    pub fn go_before(&self, claim: &Claim, place: Place, room: usize) -> bool {
        if self.line.is_some_and(|line| line.head() < place) {
            return true;
        }
        let mut passed = 0;
        self.elsewhere().any(|other| {
            let is_earlier = |ticket| (ticket, other.node) < (place.ticket, self.node);
            if !is_earlier(other.line.first) {
                return false;
            }
            passed += other.line.count as usize;
            !claim.is_plain_reader()
                || other.line.first_barrier.is_some_and(is_earlier)
                || passed >= room
        })
    }

    fn elsewhere(&self) -> impl Iterator<Item = &Delegate> {
        self.delegates
            .iter()
            .filter(|delegate| delegate.node != self.node)
    }
}
