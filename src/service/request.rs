//! What callers ask of the service, and what they get.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::sync::oneshot;

use crate::lock::{Claim, Fence, Holder, Key, Lease, Micros, Stamp, Ttl};

/// One key, or a set without duplicates.
pub type Keys = SmallVec<[Key; 1]>;

/// A waiter's place in every queue: the time of its first arrival.
pub type Ticket = Micros;

/// A request for a lock.
#[derive(Debug, Clone)]
pub struct Acquire {
    /// What to grant.
    pub claim: Claim,
    /// The caller chose the lease id, and so can collect the grant through any node.
    pub named: bool,
    /// How long to queue.
    pub wait: Micros,
    /// The place of an earlier try.
    pub ticket: Option<Ticket>,
}

/// A lease on one or more keys, as stored.
#[derive(Debug, Clone)]
pub struct Grant {
    /// The holder on each key. Never empty.
    pub holders: SmallVec<[(Key, Holder); 1]>,
    /// The least time left on any of them.
    pub left: Micros,
    /// How long the request took to reach the commit that answered it.
    pub waited: Micros,
    /// The lease was there already.
    pub repeat: bool,
}

/// One key, at one moment.
#[derive(Debug, Clone)]
pub struct KeyState {
    /// The key.
    pub key: Key,
    /// Its holders.
    pub holders: Vec<Holder>,
    /// How many wait for it.
    pub waiting: u64,
    /// The moment, on the store's clock.
    pub now: Micros,
    /// The state includes every write up to this stamp.
    pub stamp: Stamp,
}

/// Why a request was not carried out.
#[derive(Debug, Clone)]
pub enum Refusal {
    /// The key is taken, or others are queued.
    Locked(Box<KeyState>, Option<Ticket>),
    /// The lease holds this key in another mode, or holds only part of the set.
    LeaseMismatch(Key),
    /// The lease, or the fence, does not hold this key.
    NotHeld(Key),
    /// The load is past a limit.
    LimitReached(Limit),
    /// The outcome is unknown.
    Unavailable(Outage, Option<Ticket>),
    /// This node is stopping.
    ShuttingDown(Option<Ticket>),
    /// A list's cursor makes no sense.
    BadCursor,
}

/// A limit on the load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Limit {
    Holders,
    Waiters,
    Leases,
    Backlog,
}

/// Why the store gave no answer.
#[derive(Debug, Clone)]
pub struct Outage {
    /// In words.
    pub cause: Arc<str>,
    /// It cannot be reached, as opposed to being full or busy recovering.
    pub unreachable: bool,
}

impl Outage {
    pub(super) fn reachable(cause: &str) -> Self {
        Self {
            cause: cause.into(),
            unreachable: false,
        }
    }
}

pub type RequestId = u64;
pub type Answer = Result<Reply, Refusal>;

pub enum Op {
    Acquire(Acquire, Step),
    Confirm(Claim),
    Undo(Lease),
    Renew(Lease, Option<Ttl>),
    Release { lease: Lease, lift: bool },
    Force(Option<Fence>),
    Inspect,
}

/// How far an acquire goes. All but the first serve sets that span partitions.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// Takes the keys.
    Whole,
    /// Says whether it could take them.
    Survey,
    /// Queues at exactly its ticket, says when it could take them, and keeps its place.
    Standby,
    /// Takes them tentatively, at exactly its ticket.
    Reserve,
}

pub enum Reply {
    Granted(Grant),
    /// The keys could be taken by a request with this ticket, or are the lease's already.
    Ready {
        ticket: Ticket,
        repeat: bool,
        fresh: bool,
    },
    States(Vec<KeyState>),
    Done,
}

pub struct Request {
    /// Rises in the order of arrival at this node.
    pub id: RequestId,
    pub keys: Keys,
    pub op: Op,
    /// On the node's own clock.
    pub arrived: Micros,
    /// An acquire's arrival in the order that all nodes share, once it has one.
    pub place: Option<Ticket>,
    /// A commit has confirmed that place.
    pub counted: bool,
    /// The key that last kept it waiting. Only news there is worth another look at all its keys.
    pub stopped_at: Option<Key>,
    pub reply: Option<oneshot::Sender<Answer>>,
}

impl Request {
    pub fn acquire(&self) -> Option<(&Acquire, Step)> {
        match &self.op {
            Op::Acquire(acquire, step) => Some((acquire, *step)),
            _ => None,
        }
    }

    pub fn wait(&self) -> Micros {
        self.acquire().map_or(0, |(acquire, _)| acquire.wait)
    }

    /// When it has waited as long as it wanted to, on the node's own clock.
    pub fn deadline(&self) -> Micros {
        self.arrived + self.wait()
    }

    /// Whether its caller has hung up.
    pub fn is_abandoned(&self) -> bool {
        self.reply.as_ref().is_some_and(oneshot::Sender::is_closed)
    }

    /// Gives the answer back if nobody is there to take it.
    pub fn answer(&mut self, answer: Answer) -> Option<Answer> {
        match self.reply.take() {
            Some(reply) => reply.send(answer).err(),
            None => Some(answer),
        }
    }
}

impl Reply {
    pub fn into_grant(self) -> Grant {
        let Self::Granted(grant) = self else {
            unreachable!("this request is answered with a grant")
        };
        grant
    }

    pub fn into_states(self) -> Vec<KeyState> {
        let Self::States(states) = self else {
            unreachable!("an inspect is answered with states")
        };
        states
    }
}

impl Refusal {
    /// The same refusal, with `ticket` if it is of a kind that carries one.
    pub(super) fn with_ticket(mut self, ticket: Option<Ticket>) -> Self {
        if let Self::Locked(_, place) | Self::Unavailable(_, place) | Self::ShuttingDown(place) =
            &mut self
        {
            *place = ticket.or(*place);
        }
        self
    }
}
