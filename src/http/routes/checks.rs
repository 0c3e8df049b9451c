//! Checks parameters against their limits and each other, and gives them the service's types.

use std::{sync::Arc, time::Duration};

use crate::{
    api::{AcquireParams, Span, Target},
    http::tokens::Token,
    lock::{Claim, Fence, Invalid, Lease, MAX_PRIORITY, Mode, Priority, Ttl},
    service::{Acquire, SealedTicket},
};

const MAX_WAIT: Duration = Duration::from_secs(3600);

const MAX_REASON_BYTES: usize = 1024;

/// The acquire, and the ticket that it brings, which has yet to be unsealed.
pub fn acquire(
    params: AcquireParams,
    target: &Target,
    token: &Token,
    max_holders: u32,
) -> Result<(Acquire, Option<SealedTicket>), Invalid> {
    let mode = mode(params.mode, params.limit, max_holders)?;
    let wait = length(params.wait);
    if wait > MAX_WAIT {
        return invalid("`wait` must be between 0 and 1h; join longer waits with `ticket`");
    }
    let min_hold = length(params.min_hold);
    if min_hold > Ttl::MAX.duration() {
        return invalid("`min_hold` must be between 0 and 30d");
    }
    let ticket = unless_blank(params.ticket.as_deref())
        .map(str::parse)
        .transpose()?;
    let ttl = ttl(params.ttl)?.unwrap_or(Ttl::DEFAULT);
    let max_hold = params
        .max_hold
        .map(|Span(length)| Ttl::try_from(length))
        .transpose();
    let max_hold = max_hold.or_else(|_| invalid("`max_hold` must be between 100ms and 30d"))?;
    let named = params.lease.is_some();
    let new_lease = || Lease::from_random(rand::random());
    let claim = Claim {
        lease: params.lease.unwrap_or_else(new_lease),
        owner: params.owner,
        mode,
        limit: params.limit,
        ttl: ttl.min(max_hold.unwrap_or(ttl)),
        min_hold,
        weight: weight(params.weight, params.limit)?,
        max_hold,
        pick: params.pick.map(|count| pick(count, target)).transpose()?,
        priority: priority(params.priority.unwrap_or(0))?,
        supersede: params.supersede == Some(true),
        account: token.account,
    };
    let keep_place = params.keep_place.unwrap_or(ticket.is_some());
    Ok((
        Acquire {
            claim,
            named,
            wait,
            ticket: None,
            keep_place,
            quota: token.quota,
        },
        ticket,
    ))
}

pub fn reason(text: Option<&str>) -> Result<Option<Arc<str>>, Invalid> {
    match unless_blank(text) {
        Some(text) if text.len() > MAX_REASON_BYTES => invalid(format!(
            "a `reason` is at most {MAX_REASON_BYTES} bytes long, not {}",
            text.len()
        )),
        text => Ok(text.map(Arc::from)),
    }
}

pub fn page_size(size: Option<u32>) -> Result<usize, Invalid> {
    match size.unwrap_or(100) {
        size @ 1..=1000 => Ok(size as usize),
        _ => invalid("`page_size` must be between 1 and 1000"),
    }
}

pub fn ttl(span: Option<Span>) -> Result<Option<Ttl>, Invalid> {
    let ttl = span.map(|Span(duration)| Ttl::try_from(duration));
    ttl.transpose().map_err(blame("ttl"))
}

pub fn fence(number: Option<u64>) -> Result<Option<Fence>, Invalid> {
    let fence = number.map(Fence::try_from);
    fence.transpose().map_err(blame("fence"))
}

/// A script that loops sends an empty `ticket` or `cursor` on its first turn.
pub fn unless_blank(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}

fn mode(mode: Option<Mode>, limit: Option<u32>, max_holders: u32) -> Result<Mode, Invalid> {
    let Some(limit) = limit else {
        return Ok(mode.unwrap_or_default());
    };
    if mode == Some(Mode::Exclusive) {
        return invalid(
            "`limit` makes a lock shared, so it cannot go with `mode=exclusive`; drop one",
        );
    }
    if !(1..=max_holders).contains(&limit) {
        return invalid(format!(
            "`limit` must be between 1 and {max_holders}, which is `--max-holders`"
        ));
    }
    Ok(Mode::Shared)
}

fn length(span: Option<Span>) -> Duration {
    span.map_or(Duration::ZERO, |Span(duration)| duration)
}

fn weight(weight: Option<u32>, limit: Option<u32>) -> Result<u32, Invalid> {
    match (weight, limit) {
        (None, _) => Ok(1),
        (Some(_), None) => invalid("`weight` counts towards a `limit`; add one, or drop `weight`"),
        (Some(weight), Some(limit)) if (1..=limit).contains(&weight) => Ok(weight),
        (Some(_), Some(limit)) => invalid(format!(
            "`weight` must be between 1 and the `limit`, which is {limit}"
        )),
    }
}

fn pick(count: u32, target: &Target) -> Result<usize, Invalid> {
    match (count as usize, target) {
        (_, Target::Key(_)) => {
            invalid("`pick` chooses among `keys`; send those to /locks, or drop `pick`")
        }
        (count, Target::Keys(keys)) if (1..=keys.len()).contains(&count) => Ok(count),
        (_, Target::Keys(keys)) => invalid(format!(
            "`pick` must be between 1 and the number of different `keys`, which is {}",
            keys.len()
        )),
    }
}

fn priority(number: i32) -> Result<Priority, Invalid> {
    match Priority::try_from(number) {
        Ok(priority) if (-MAX_PRIORITY..=MAX_PRIORITY).contains(&priority) => Ok(priority),
        _ => invalid(format!(
            "`priority` must be between -{MAX_PRIORITY} and {MAX_PRIORITY}"
        )),
    }
}

fn invalid<T>(cause: impl Into<String>) -> Result<T, Invalid> {
    Err(Invalid(cause.into()))
}

fn blame(name: &str) -> impl Fn(Invalid) -> Invalid {
    move |error| Invalid(format!("`{name}`: {error}"))
}
