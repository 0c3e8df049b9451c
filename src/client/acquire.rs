//! Taking a lock: a long wait made of short ones.

use std::time::Duration;

use reqwest::Method;
use tokio::time::Instant;

use super::{
    Client, Error, after,
    guard::Releaser,
    transport::{Patience, Reply},
};
use crate::{
    api::{AcquireParams, Code, Grant, Holder, SetGrant, Span, Term},
    lock::{Invalid, Key, Lease, Mode, Owner},
};

/// Short enough for any proxy's idle limit.
const SLICE: Duration = Duration::from_secs(1);
/// The first slice only has to bring back a ticket, and who is in the way.
const FIRST_SLICE: Duration = Duration::from_millis(200);
/// How long a caller with a place in the queue sits out a restart of every node, or of the store.
const QUEUED_PATIENCE: Duration = Duration::from_secs(60);

/// What to ask for. The default is an exclusive lock of 30 s, waited for as long as it takes.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The term.
    pub ttl: Option<Duration>,
    /// How long to queue. `None` has no end.
    pub wait: Option<Duration>,
    /// Who or why, for others to read.
    pub owner: Option<Owner>,
    /// Exclusive, unless `limit` is set.
    pub mode: Option<Mode>,
    /// Makes it a semaphore with at most this many holders.
    pub limit: Option<u32>,
    /// Keeps the keys taken this long after the grant, even if released sooner.
    pub min_hold: Option<Duration>,
    /// Take a degraded grant, which excludes nobody, if the service cannot reach its store.
    pub fail_open: bool,
    /// The lease's id, to collect a grant that an earlier process may have been given.
    pub lease: Option<Lease>,
}

/// A lease, as last granted or renewed.
#[derive(Debug, Clone)]
pub struct Held {
    /// The keys, without duplicates.
    pub keys: Vec<Key>,
    /// The fence of each key, in the same order. `None` if degraded.
    pub fences: Vec<Option<u64>>,
    /// The lease and its term.
    pub term: Term,
    /// The lease lasts at least until then, whatever any wall clock shows.
    pub deadline: Instant,
}

impl Held {
    pub(super) fn from_reply(asked: &[Key], reply: &Reply) -> Result<Self, Error> {
        let (keys, fences, term) = if asked.len() == 1 {
            let Grant { key, fence, term } = reply.json()?;
            (vec![key], vec![fence], term)
        } else {
            let SetGrant { keys, fences, term } = reply.json()?;
            let fences = keys
                .iter()
                .map(|key| fences.get(key).copied().flatten())
                .collect();
            (keys, fences, term)
        };
        let deadline = reply.sent + Duration::from_millis(term.waited_ms + term.ttl_ms);
        Ok(Self {
            keys,
            fences,
            term,
            deadline,
        })
    }
}

impl Client {
    /// Takes every one of `keys` for one term. Nothing renews or releases it; see [`Client::lock`].
    ///
    /// While it waits, `waiting` is told about once a second which key is in the way, and who
    /// has it. Dropping the future leaves the queue.
    pub async fn acquire(
        &self,
        keys: impl IntoIterator<Item: AsRef<str>>,
        options: Options,
        mut waiting: impl FnMut(&Key, &[Holder]),
    ) -> Result<Held, Error> {
        let keys = keys
            .into_iter()
            .map(|key| key.as_ref().parse())
            .collect::<Result<Vec<Key>, Invalid>>()?;
        let Options {
            ttl,
            wait,
            owner,
            mode,
            limit,
            min_hold,
            fail_open,
            lease: given,
        } = options;
        let lease = given
            .clone()
            .unwrap_or_else(|| Lease::from_random(rand::random()));
        let (ttl, min_hold, fail_open) =
            (ttl.map(Span), min_hold.map(Span), fail_open.then_some(true));
        let mut params = AcquireParams {
            ttl,
            wait: None,
            ticket: None,
            lease: Some(lease.clone()),
            owner,
            mode,
            limit,
            min_hold,
            fail_open,
        };
        // A grant can cross with a caller who gives up. Nobody else knows this lease, so give it back.
        let unseen = given
            .is_none()
            .then(|| Releaser::new(self, &keys, &lease, true));

        let give_up = after(wait.unwrap_or(Duration::MAX));
        let outcome = loop {
            let (left, queued) = (give_up - Instant::now(), params.ticket.is_some());
            let slice = left.min(if queued { SLICE } else { FIRST_SLICE });
            params.wait = Some(Span(slice));
            let usual = Patience::default();
            let overall = if queued {
                left.clamp(usual.overall, QUEUED_PATIENCE)
            } else {
                usual.overall
            };
            let patience = Patience {
                each: usual.each + slice,
                overall,
            };
            match self
                .transport
                .send_for(&keys, Method::POST, patience, &params)
                .await
                .and_then(|reply| Held::from_reply(&keys, &reply))
            {
                Err(error)
                    if error.code() == Some(Code::LimitReached) && Instant::now() < give_up => {}
                Err(error @ Error::Unavailable { .. }) => return Err(error),
                Err(Error::Refused(problem)) if problem.code == Code::Locked && slice < left => {
                    waiting(
                        problem.key.as_ref().unwrap_or(&keys[0]),
                        problem.holders.as_deref().unwrap_or_default(),
                    );
                    params.ticket = problem.ticket;
                }
                outcome => break outcome,
            }
        };
        unseen.into_iter().for_each(Releaser::disarm);
        outcome
    }
}
