//! What callers ask of a partition.

use std::time::Duration;

use super::{lane::Lane, limits::Quota};
use crate::{
    lock::{Claim, Force, Keys, Lease, NodeTime, Place, Purpose, Rank, Ticket, Ttl, WaiterId},
    timing::KEPT_PLACE,
};

/// Rises in the order of arrival at this node.
pub type RequestId = WaiterId;

/// A request for a lock.
#[derive(Debug, Clone)]
pub struct Acquire {
    /// What to grant.
    pub claim: Claim,
    /// The caller chose the lease, and so can collect the grant through any node.
    pub named: bool,
    /// How long to queue.
    pub wait: Duration,
    /// The place of an earlier try.
    pub ticket: Option<Ticket>,
    /// If `wait` runs out, keep the place for the next try.
    pub keep_place: bool,
    /// That of the claim's account.
    pub quota: Quota,
}

/// What to do with the keys of a request.
#[derive(Debug, Clone)]
pub enum Operation {
    Acquire(Acquire, Stage),
    Renew(Lease, Option<Ttl>),
    /// It also withdraws a lease that is queued. `lift` ends the `min_hold` too.
    Release {
        lease: Lease,
        lift: bool,
    },
    Force(Force),
    /// Of one key.
    Inspect {
        with_waiters: bool,
    },
    /// For a set that spans partitions: turn its tentative holds into grants.
    Confirm(Claim),
    /// For such a set: give up its tentative holds.
    Undo(Lease),
    /// For such a set: say whether a renewal would succeed.
    CheckRenewal(Lease),
}

impl Operation {
    /// The lease that it renews or releases, which can be done before an epoch is open.
    pub fn maintains(&self) -> Option<&Lease> {
        match self {
            Self::Renew(lease, _) | Self::CheckRenewal(lease) | Self::Release { lease, .. } => {
                Some(lease)
            }
            _ => None,
        }
    }
}

/// How far an acquire goes. Those in between are for sets that span partitions.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    /// Takes the keys.
    Whole,
    /// Says of each whether it could take it.
    Survey,
    /// Queues at exactly its ticket, says when it could take them, and keeps its place.
    StandBy,
    /// Takes over the place that was kept for its ticket, and then stands by.
    Resume,
    /// Takes them tentatively, at exactly its ticket.
    Hold,
    /// Only keeps the place of its ticket, between two tries.
    Keep,
}

impl Stage {
    /// Whether it takes over the place that was kept for the ticket that it brings.
    pub fn resumes(self) -> bool {
        matches!(self, Self::Whole | Self::Resume)
    }

    /// Whether it keeps its place after its answer, until its caller hangs up.
    pub fn stands_by(self) -> bool {
        matches!(self, Self::StandBy | Self::Resume)
    }
}

#[derive(Debug)]
pub struct Request {
    pub id: RequestId,
    pub keys: Keys,
    pub operation: Operation,
    pub arrived: NodeTime,
    pub lane: Lane,
    /// An acquire's place in the queue, once it has one.
    pub ticket: Option<Ticket>,
    /// A commit has shown that place to the other nodes.
    pub counted: bool,
    /// It has taken over the place that this node kept for it.
    pub took_place: bool,
    /// It has lost a compare, and so the node has learnt the records of all its keys.
    pub has_looked: bool,
    /// Its caller has neither had an answer nor hung up.
    pub awaited: bool,
}

impl Request {
    pub fn new(id: RequestId, keys: Keys, operation: Operation, arrived: NodeTime) -> Box<Self> {
        Box::new(Self {
            lane: Lane::of(keys.len(), operation.maintains().is_some()),
            id,
            keys,
            operation,
            arrived,
            ticket: None,
            counted: false,
            took_place: false,
            has_looked: false,
            awaited: true,
        })
    }

    pub fn as_acquire(&self) -> Option<(&Acquire, Stage)> {
        match &self.operation {
            Operation::Acquire(acquire, stage) => Some((acquire, *stage)),
            _ => None,
        }
    }

    pub fn is_acquire(&self) -> bool {
        self.as_acquire().is_some()
    }

    pub fn maintains(&self) -> Option<&Lease> {
        self.operation.maintains()
    }

    /// What an acquire that has its ticket asks for, and where it stands.
    pub fn in_line(&self) -> (&Acquire, Stage, Place) {
        let (acquire, stage) = self.as_acquire().expect("only acquires stand in line");
        let ticket = self.ticket.expect("an acquire gets its ticket first");
        let place = Place {
            rank: Rank::new(acquire.claim.priority, ticket),
            purpose: match stage {
                Stage::Whole | Stage::Survey | Stage::Hold => Purpose::Take,
                Stage::StandBy | Stage::Resume => Purpose::StandBy,
                Stage::Keep => Purpose::Keep,
            },
            waiter: self.id,
        };
        (acquire, stage, place)
    }

    /// What stands in for this acquire from `now` until its next try.
    pub fn kept_place(&self, now: NodeTime) -> Box<Self> {
        let acquire = Acquire {
            wait: KEPT_PLACE,
            ..self.in_line().0.clone()
        };
        let operation = Operation::Acquire(acquire, Stage::Keep);
        let mut kept = Self::new(self.id, self.keys.clone(), operation, now);
        (kept.ticket, kept.counted, kept.awaited) = (self.ticket, true, false);
        kept
    }

    /// Whether any few of its keys will do.
    pub fn picks(&self) -> bool {
        self.as_acquire()
            .is_some_and(|(acquire, _)| acquire.claim.pick.is_some())
    }

    pub fn wait(&self) -> Duration {
        self.as_acquire()
            .map_or(Duration::ZERO, |(acquire, _)| acquire.wait)
    }

    /// When it has waited as long as it wanted to.
    pub fn deadline(&self) -> NodeTime {
        self.arrived + self.wait()
    }
}
