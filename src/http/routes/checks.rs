//! Checks parameters against their limits and each other, and gives them the service's types.

use std::time::Duration;

use crate::{
    api::{AcquireParams, Span},
    lock::{Claim, Fence, Invalid, Lease, Mode, Ticket, Ttl},
    service::Acquire,
};

const MAX_WAIT: Duration = Duration::from_secs(3600);

/// A ticket is a time. A 0 or a 1 from a careless client must not jump the queue.
const EARLIEST_TICKET: Ticket = Ticket(1_000_000_000_000_000);

pub fn acquire(params: AcquireParams, max_holders: u32) -> Result<Acquire, Invalid> {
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
        .map(ticket)
        .transpose()?;
    let ttl = ttl(params.ttl)?.unwrap_or(Ttl::DEFAULT);
    let named = params.lease.is_some();
    let new_lease = || Lease::from_random(rand::random());
    let claim = Claim {
        lease: params.lease.unwrap_or_else(new_lease),
        owner: params.owner,
        mode,
        limit: params.limit,
        ttl,
        min_hold,
    };
    Ok(Acquire {
        claim,
        named,
        wait,
        ticket,
    })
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

fn ticket(text: &str) -> Result<Ticket, Invalid> {
    match text.parse().map(Ticket) {
        Ok(ticket) if ticket >= EARLIEST_TICKET => Ok(ticket),
        _ => invalid("`ticket` must be one from a 409 or a 503; leave it out on a first try"),
    }
}

fn invalid<T>(cause: impl Into<String>) -> Result<T, Invalid> {
    Err(Invalid(cause.into()))
}

fn blame(name: &str) -> impl Fn(Invalid) -> Invalid {
    move |error| Invalid(format!("`{name}`: {error}"))
}
