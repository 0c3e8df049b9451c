//! What callers ask of a partition.

use std::time::Duration;

use crate::lock::{Claim, Fence, Keys, Lease, NodeTime, Place, Ticket, Ttl, WaiterId};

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
}

/// What to do with the keys of a request.
#[derive(Debug, Clone)]
pub enum Operation {
    Acquire(Acquire, Stage),
    Renew(Lease, Option<Ttl>),
    /// `lift` ends the `min_hold` too.
    Release {
        lease: Lease,
        lift: bool,
    },
    Force(Option<Fence>),
    /// Of one key.
    Inspect,
    /// For a set that spans partitions: turn its tentative holds into grants.
    Confirm(Claim),
    /// For such a set: give up its tentative holds.
    Undo(Lease),
    /// For such a set: say whether a renewal would succeed.
    CheckRenewal(Lease),
}

/// How far an acquire goes. All but the first are for sets that span partitions.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    /// Takes the keys.
    Whole,
    /// Says whether it could take them.
    Survey,
    /// Queues at exactly its ticket, says when it could take them, and keeps its place.
    StandBy,
    /// Takes them tentatively, at exactly its ticket.
    Hold,
}

#[derive(Debug)]
pub struct Request {
    pub id: RequestId,
    pub keys: Keys,
    pub operation: Operation,
    pub arrived: NodeTime,
    /// An acquire's place in the queue, once it has one.
    pub ticket: Option<Ticket>,
    /// A commit has shown that place to the other nodes.
    pub counted: bool,
    /// Its caller has neither had an answer nor hung up.
    pub awaited: bool,
}

impl Request {
    pub fn new(id: RequestId, keys: Keys, operation: Operation, arrived: NodeTime) -> Box<Self> {
        Box::new(Self {
            id,
            keys,
            operation,
            arrived,
            ticket: None,
            counted: false,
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

    /// The lease that it renews or releases, which can be done before an epoch is open.
    pub fn maintains(&self) -> Option<&Lease> {
        match &self.operation {
            Operation::Renew(lease, _)
            | Operation::CheckRenewal(lease)
            | Operation::Release { lease, .. } => Some(lease),
            _ => None,
        }
    }

    /// What an acquire that has its ticket asks for, and where it stands.
    pub fn in_line(&self) -> (&Acquire, Stage, Place) {
        let (acquire, stage) = self.as_acquire().expect("only acquires stand in line");
        let ticket = self.ticket.expect("an acquire gets its ticket first");
        (
            acquire,
            stage,
            Place {
                ticket,
                waiter: self.id,
            },
        )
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
