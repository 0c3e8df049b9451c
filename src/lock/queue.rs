//! The order of the queue.
//!
//! Waiters have one order on all keys: by [`Rank`], then by node, then by arrival at that node. That
//! is why sets and pools cannot deadlock. They stay in the memory of their node, in a [`Queue`]. A record holds
//! only one [`Delegate`] for each node, so it does not grow with the queue, and a dead node costs one
//! timeout however many waiters it had.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{
    claim::{Claim, Mode, Priority},
    names::{Key, Lease, NodeId, Owner},
    sorted::Sorted,
    time::{Fence, StoreTime},
};

/// A waiter's place in the order that all nodes share. It is about the time of its first arrival.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(pub u64);

/// Rises in the order of arrival at one node.
pub type WaiterId = u64;

/// How many waiters of a key are shown.
pub const WAITERS_SHOWN: usize = 100;

/// The lower goes first: by the highest priority, and then by the earliest ticket.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    /// A record has this in a section of its own.
    #[serde(skip)]
    pub priority: Reverse<Priority>,
    /// Its ticket.
    pub ticket: Ticket,
}

/// A waiter's place among those of its own node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Its rank.
    pub rank: Rank,
    /// What the place is for.
    pub purpose: Purpose,
    /// Who has it.
    pub waiter: WaiterId,
}

/// At equal rank, `Take` goes before `StandBy` and `Keep`, so that no request is stopped by its own place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// To take the keys.
    Take,
    /// To keep others from them while a set waits for its other parts.
    StandBy,
    /// To keep others from them between two tries.
    Keep,
}

/// What others are shown of a waiter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Waiter {
    pub priority: Priority,
    pub ticket: Ticket,
    pub owner: Option<Owner>,
    pub mode: Mode,
}

/// The waiters of one node.
#[derive(Default)]
pub struct Queue {
    lines: HashMap<Key, Line>,
}

/// The waiters of one node for one key. Never empty.
#[derive(Default)]
pub struct Line {
    order: Sorted<Place>,
    /// Those that a reader on another node must not pass.
    barriers: Sorted<Place>,
    /// Those whose lease may be granted or withdrawn through another request.
    named: Sorted<(Lease, Ticket, WaiterId)>,
    superseding: Sorted<(Ticket, WaiterId)>,
    kept: Sorted<(Ticket, WaiterId)>,
    /// The latest ticket that has joined.
    last: Ticket,
}

/// What other nodes need to know of a [`Line`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineSummary {
    /// The rank of the first waiter.
    pub first: Rank,
    /// The rank of the first waiter that a reader must not pass.
    pub first_barrier: Option<Rank>,
    /// No waiter has a later ticket.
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
    /// Until then it stands whatever is known of its node, and afterwards for as long as that is heard from.
    pub deadline: StoreTime,
    /// Its first waiters, while someone asks to see them. A record has this in a section of its own.
    #[serde(skip)]
    pub shown: Option<Vec<Waiter>>,
}

impl Ticket {
    /// Stands for no earlier place at all.
    pub const LAST: Self = Self(Fence::MAX);

    /// The ticket of someone who arrives at `time` and finds no queue.
    pub fn at(time: StoreTime) -> Self {
        Self(time.as_micros())
    }

    /// About when its waiter first arrived.
    pub fn arrival(self) -> StoreTime {
        StoreTime::from_micros(self.0)
    }

    /// A ticket behind all of `lines`, even if `now` is a late idea of the time.
    pub(super) fn behind(lines: impl Iterator<Item = LineSummary>, now: StoreTime) -> Self {
        let after_last = lines.map(|line| Self(line.last.0.saturating_add(1)));
        after_last.fold(Self::at(now), Self::max)
    }
}

impl Rank {
    /// The rank of `ticket` at `priority`.
    pub fn new(priority: Priority, ticket: Ticket) -> Self {
        Self {
            priority: Reverse(priority),
            ticket,
        }
    }
}

impl Queue {
    /// Puts a waiter in the line of each of `keys`.
    ///
    /// `in_set` if it waits for more than one key, here or elsewhere. `named` if its caller chose the lease.
    pub fn join(&mut self, place: Place, keys: &[Key], claim: &Claim, in_set: bool, named: bool) {
        let is_barrier = in_set || !claim.is_plain_reader();
        let (ticket, waiter) = (place.rank.ticket, place.waiter);
        for key in keys {
            let line = self.lines.entry(key.clone()).or_default();
            assert!(line.order.insert(place), "a waiter joins a line once");
            if is_barrier {
                line.barriers.insert(place);
            }
            if named {
                line.named.insert((claim.lease.clone(), ticket, waiter));
            }
            if claim.supersede {
                line.superseding.insert((ticket, waiter));
            }
            if place.purpose == Purpose::Keep {
                line.kept.insert((ticket, waiter));
            }
            line.last = line.last.max(ticket);
        }
    }

    /// Takes out a waiter that has joined.
    pub fn leave(&mut self, place: Place, keys: &[Key], claim: &Claim) {
        let (ticket, waiter) = (place.rank.ticket, place.waiter);
        let named = (claim.lease.clone(), ticket, waiter);
        for key in keys {
            let line = self
                .lines
                .get_mut(key)
                .expect("a waiter is in line for each of its keys");
            line.order.remove(&place);
            line.barriers.remove(&place);
            line.named.remove(&named);
            line.superseding.remove(&(ticket, waiter));
            line.kept.remove(&(ticket, waiter));
            if line.order.is_empty() {
                self.lines.remove(key);
            }
        }
    }

    /// Gives back the room that a burst needed.
    pub fn shrink(&mut self) {
        if self.lines.capacity() > 4096 + 8 * self.lines.len() {
            self.lines.shrink_to_fit();
        }
    }

    /// The line for `key`, if anyone waits for it.
    pub fn line(&self, key: &Key) -> Option<&Line> {
        self.lines.get(key)
    }
}

impl Line {
    /// Who is next.
    pub fn head(&self) -> Place {
        *self.order.first().expect("a line is never empty")
    }

    /// The waiters, in order.
    pub fn waiters(&self) -> impl Iterator<Item = WaiterId> {
        self.order.range(..).map(|place| place.waiter)
    }

    /// Whether any waiter has named its lease.
    pub fn has_named(&self) -> bool {
        !self.named.is_empty()
    }

    /// The waiters that have named `lease`, with a ticket before `before`.
    pub fn naming(
        &self,
        lease: &Lease,
        before: Ticket,
    ) -> impl Iterator<Item = WaiterId> + use<'_> {
        let range = (lease.clone(), Ticket(0), 0)..(lease.clone(), before, 0);
        self.named.range(range).map(|(.., waiter)| *waiter)
    }

    /// The waiters with `supersede`, and a ticket before `before`.
    pub fn superseding_before(&self, before: Ticket) -> impl Iterator<Item = WaiterId> {
        self.superseding
            .range(..(before, 0))
            .map(|(_, waiter)| *waiter)
    }

    /// The places that are kept for `ticket`.
    pub fn kept_places(&self, ticket: Ticket) -> impl Iterator<Item = WaiterId> {
        self.kept
            .range((ticket, 0)..=(ticket, WaiterId::MAX))
            .map(|(_, waiter)| *waiter)
    }

    /// What other nodes need to know of it.
    pub fn summary(&self) -> LineSummary {
        LineSummary {
            first: self.head().rank,
            first_barrier: self.barriers.first().map(|place| place.rank),
            last: self.last,
            count: self.order.len() as u32,
        }
    }
}

impl Delegate {
    /// Whether its waiters have lost their places, if their node was last found `silent_at` that moment.
    pub fn has_lapsed(&self, silent_at: StoreTime) -> bool {
        self.deadline <= silent_at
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
    /// A waiter that `has_moved` here passes the place that another node still keeps for it.
    pub fn has_someone_ahead(
        &self,
        claim: &Claim,
        place: Place,
        room: usize,
        has_moved: bool,
    ) -> bool {
        if self.line.is_some_and(|line| line.head() < place) {
            return true;
        }
        let mut passed = 0;
        self.elsewhere().any(|other| {
            let wins_a_tie = other.node < self.node && !has_moved;
            let is_earlier = |rank| rank < place.rank || (rank == place.rank && wins_a_tie);
            if !is_earlier(other.line.first) {
                return false;
            }
            passed += other.line.count as usize;
            !claim.is_plain_reader()
                || other.line.first_barrier.is_some_and(is_earlier)
                || passed >= room
        })
    }

    /// The first waiters of all nodes, given this node's `own`, or nothing while another does not show its.
    pub fn shown(&self, own: Vec<Waiter>) -> Option<Vec<Waiter>> {
        let mut all: Vec<_> = own.into_iter().map(|waiter| (self.node, waiter)).collect();
        for other in self.elsewhere() {
            all.extend(
                other
                    .shown
                    .as_ref()?
                    .iter()
                    .map(|waiter| (other.node, waiter.clone())),
            );
        }
        all.sort_by_key(|(node, waiter)| (Rank::new(waiter.priority, waiter.ticket), *node));
        // For a moment, a waiter that has moved also has its kept place.
        all.dedup_by(|(one_node, one), (other_node, other)| one == other && one_node != other_node);
        Some(
            all.into_iter()
                .take(WAITERS_SHOWN)
                .map(|(_, waiter)| waiter)
                .collect(),
        )
    }

    /// The delegates of the other nodes.
    pub fn elsewhere(&self) -> impl Iterator<Item = &Delegate> {
        self.delegates
            .iter()
            .filter(|delegate| delegate.node != self.node)
    }
}
