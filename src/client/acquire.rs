//! Taking a lock: a long wait made of short ones.

use std::{sync::Arc, time::Duration};

use super::{
    calls,
    clock::Moment,
    error::Error,
    held::Held,
    releaser::Releaser,
    transport::{Patience, Transport},
    unsettled::Unsettled,
};
use crate::{
    api::{AcquireParams, Code, Holder, Problem, Span},
    lock::{Key, Lease, Mode, Owner},
};

/// Short enough for any proxy's idle limit.
const SLICE: Duration = Duration::from_secs(1);
/// The first slice only has to bring back a ticket, and who is in the way.
const FIRST_SLICE: Duration = Duration::from_millis(200);
/// How long a wait with no end sits out a restart of every node, or of the store, once it is queued.
const QUEUED_PATIENCE: Duration = Duration::from_secs(60);

/// What to ask for. The default is an exclusive lock of 30 s, waited for as long as it takes.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The term.
    pub ttl: Option<Duration>,
    /// How long to queue, or to keep trying a service that is down. `None` queues with no end.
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
    /// Take any this many of the keys, and not all.
    pub pick: Option<u32>,
    /// A waiter with a higher one is served first: -1000 to 1000.
    pub priority: Option<i32>,
    /// End the wait of the earlier waiters that also set this, with [`Code::Superseded`].
    pub supersede: bool,
    /// With `limit`: count as this many holders.
    pub weight: Option<u32>,
    /// The lock ends this long after the grant, however it is renewed.
    pub max_hold: Option<Duration>,
}

impl Options {
    fn into_params(self, lease: Lease) -> AcquireParams {
        AcquireParams {
            ttl: self.ttl.map(Span),
            wait: None,
            ticket: None,
            lease: Some(lease),
            owner: self.owner,
            mode: self.mode,
            limit: self.limit,
            min_hold: self.min_hold.map(Span),
            fail_open: self.fail_open.then_some(true),
            pick: self.pick,
            priority: self.priority,
            supersede: self.supersede.then_some(true),
            weight: self.weight,
            max_hold: self.max_hold.map(Span),
            keep_place: None,
        }
    }
}

pub async fn acquire(
    transport: &Arc<Transport>,
    keys: &Arc<[Key]>,
    options: Options,
    on_wait: impl FnMut(&Key, &[Holder]),
) -> Result<Held, Error> {
    let wait = options.wait;
    if let Some(lease) = options.lease.clone() {
        let send = |params, patience| Box::pin(calls::acquire(transport, keys, params, patience));
        return wait_in_slices(send, options.into_params(lease), wait, on_wait).await;
    }
    // The caller does not know this lease yet. If the future is dropped, or a reply is lost, the
    // service may have granted it all the same, and only this function can give it back.
    let lease = new_lease();
    let releaser = Releaser::new(transport, keys, &lease).lifting_min_hold();
    let send =
        |params, patience| Unsettled::new(transport, keys, &lease, params, patience).settle();
    let outcome = wait_in_slices(send, options.into_params(lease.clone()), wait, on_wait).await;
    if matches!(outcome, Ok(_) | Err(Error::Refused(_))) {
        releaser.cancel();
    }
    outcome
}

/// Straight from the system, since a forked child would repeat the numbers of a generator in memory.
fn new_lease() -> Lease {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has random numbers");
    Lease::from_random(bytes)
}

async fn wait_in_slices<Sending: Future<Output = Result<Held, Error>>>(
    send: impl Fn(AcquireParams, Patience) -> Sending,
    mut params: AcquireParams,
    wait: Option<Duration>,
    mut on_wait: impl FnMut(&Key, &[Holder]),
) -> Result<Held, Error> {
    let give_up = wait.map_or(Moment::NEVER, |wait| Moment::now() + wait);
    // Most keys are free, and a try that does not wait can go in a batch.
    let mut longest = Duration::ZERO;
    let mut keeps_places = true;
    loop {
        let left = give_up.remaining();
        let queued = params.ticket.is_some();
        let slice = left.min(longest);
        params.wait = (!slice.is_zero()).then_some(Span(slice));
        // Nobody may overtake between two slices, and nobody must be held up after the last.
        let queues = queued || !slice.is_zero();
        params.keep_place = (queues && keeps_places).then_some(slice < left);

        let mut patience = Patience::default();
        patience.each += slice;
        if wait.is_some() {
            patience.overall = patience.overall.max(left);
        } else if queued {
            patience.overall = QUEUED_PATIENCE;
        }
        match send(params.clone(), patience).await {
            Err(Error::Refused(problem)) if problem.code == Code::Locked && slice < left => {
                if slice.is_zero() {
                    longest = FIRST_SLICE;
                    continue;
                }
                if let Some(key) = &problem.key {
                    on_wait(key, problem.holders.as_deref().unwrap_or_default());
                }
                params.ticket = problem.ticket;
                longest = SLICE;
            }
            Err(Error::Refused(problem)) if keeps_places && is_from_version_0_1(&problem) => {
                keeps_places = false;
            }
            // The queue is full, which is one more thing to wait for.
            Err(error) if error.code() == Some(Code::LimitReached) && !give_up.has_passed() => {}
            outcome => return outcome,
        }
    }
}

fn is_from_version_0_1(problem: &Problem) -> bool {
    problem
        .detail
        .starts_with("`keep_place` is not a parameter")
}
