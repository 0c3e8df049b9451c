//! What callers get.

use std::{sync::Arc, time::Duration};

use super::limits::Limit;
use crate::lock::{
    Ending, Holder, Holders, Key, NotHeld, Stamp, StoreTime, Ticket, Verdict, Waiter,
};

/// What a partition says to a request.
pub type Answer = Result<Success, Refusal>;

#[derive(Debug)]
pub enum Success {
    Granted(Grant),
    /// The verdict on each key of this part of a set, with this ticket.
    Surveyed(Vec<Verdict>, Ticket),
    /// Nothing is in the way of this part of a set.
    Clear(Verdict),
    State(KeyState),
    Done,
    /// The lease to release was still queued.
    Withdrawn,
    /// Other nodes have yet to reply, so ask again.
    Pending,
}

/// A lease on one or more keys, as stored.
#[derive(Debug, Clone)]
pub struct Grant {
    /// The holder on each key. Never empty.
    pub holders: Holders,
    /// The least time left on any of them.
    pub left: Duration,
    /// How long the request took to reach the commit that answered it.
    pub waited: Duration,
    /// The lease was there already.
    pub repeat: bool,
    /// How many microseconds its moments are ahead of the store's wall clock.
    pub ahead_of_wall: i64,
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
    /// The first of them, if they were asked for.
    pub waiters: Option<Vec<Waiter>>,
    /// The moment.
    pub now: StoreTime,
    /// The state includes every write up to this stamp.
    pub stamp: Stamp,
    /// How many microseconds its moments are ahead of the store's wall clock.
    pub ahead_of_wall: i64,
}

/// Why a request was not carried out.
#[derive(Debug, Clone)]
pub enum Refusal {
    /// The key is taken, or others are queued.
    Locked(Box<KeyState>, Option<Ticket>),
    /// The lease holds this key in another mode, or holds only part of the set.
    LeaseMismatch(Key),
    /// A later waiter for this key has taken its place.
    Superseded(Key),
    /// Its lease was released while it waited for this key.
    Withdrawn(Key),
    /// The lease, or the fence, does not hold this key. The history may tell how it ended.
    NotHeld(Key, Option<Arc<Ending>>),
    /// The load is past a limit.
    LimitReached(Limit),
    /// The outcome is unknown.
    Unavailable(Outage, Option<Ticket>),
    /// This node is stopping.
    ShuttingDown(Option<Ticket>),
    /// A list's cursor makes no sense.
    BadCursor,
}

/// Why the store gave no answer.
#[derive(Debug, Clone)]
pub struct Outage {
    /// In words.
    pub cause: Arc<str>,
    /// It cannot be reached, as opposed to being full or busy recovering.
    pub unreachable: bool,
}

impl Success {
    pub fn into_grant(self) -> Grant {
        let Self::Granted(grant) = self else {
            unreachable!("this request is answered with a grant")
        };
        grant
    }

    pub fn into_state(self) -> KeyState {
        let Self::State(state) = self else {
            unreachable!("an inspect is answered with a state")
        };
        state
    }
}

impl Refusal {
    /// The store answers, but cannot serve this request now.
    pub(super) fn busy(cause: &str) -> Self {
        Self::Unavailable(
            Outage {
                cause: cause.into(),
                unreachable: false,
            },
            None,
        )
    }

    /// The store does not answer.
    pub(super) fn unreachable(cause: &str) -> Self {
        Self::Unavailable(
            Outage {
                cause: cause.into(),
                unreachable: true,
            },
            None,
        )
    }

    /// The refusal of a claim with this `verdict` on `key`, unless it can be granted or has to wait.
    pub(super) fn for_verdict(verdict: Verdict, key: &Key) -> Option<Self> {
        match verdict {
            Verdict::Tentative | Verdict::Repeat | Verdict::Free | Verdict::Taken => None,
            Verdict::Crowded => Some(Self::LimitReached(Limit::Holders)),
            Verdict::Mismatch => Some(Self::LeaseMismatch(key.clone())),
            Verdict::Superseded => Some(Self::Superseded(key.clone())),
            Verdict::Withdrawn => Some(Self::Withdrawn(key.clone())),
        }
    }

    /// The place to come back to, if there is one.
    pub fn ticket(&self) -> Option<Ticket> {
        match self {
            Self::Locked(_, ticket) | Self::Unavailable(_, ticket) | Self::ShuttingDown(ticket) => {
                *ticket
            }
            _ => None,
        }
    }

    /// The same refusal, with `ticket` if it is of a kind that carries one.
    pub(super) fn with_ticket(mut self, ticket: Option<Ticket>) -> Self {
        if let Self::Locked(_, own) | Self::Unavailable(_, own) | Self::ShuttingDown(own) =
            &mut self
        {
            *own = ticket.or(*own);
        }
        self
    }
}

impl From<NotHeld> for Refusal {
    fn from(NotHeld(key): NotHeld) -> Self {
        Self::NotHeld(key, None)
    }
}
