//! Acquire, renew and release on one key, and the steps that sets share with them.

use std::time::{Duration, SystemTime};

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};

use super::{
    App,
    front::{REQUEST_ID, new_request_id},
    input::Input,
    openapi::{AcquireErrors, CommonErrors, KeyPath, NotHeld},
    problem::Failure,
    tokens::Role,
    view,
};
use crate::{
    api::{self, AcquireParams, ReleaseParams, RenewParams, Span, Timestamp},
    lock::{Claim, Fence, Invalid, Lease, MILLISECOND, Micros, Mode, SECOND, Ttl, micros},
    service::{Acquire, Grant, Keys, Refusal, Ticket},
};

const MAX_WAIT: Micros = 3600 * SECOND;

/// Take a lock
///
/// Grants the key for `ttl`, at once or after queueing for up to `wait`, first come, first served.
/// Name the `lease`, and a request whose reply was lost can be sent again, to any node.
#[utoipa::path(
    post, path = "/locks/{key}", tag = "locks", params(KeyPath, AcquireParams),
    responses(
        (status = 201, description = "Granted", body = api::Grant,
            headers(("Location" = String, description = "The URL to renew and release it at"))),
        (status = 200, description = "A repeat of a live lease, or a degraded grant", body = api::Grant),
        AcquireErrors, CommonErrors,
    ),
)]
pub async fn acquire_lock(input: Input) -> Result<Response, Failure> {
    let (key, params) = (input.key(Role::Lock)?, input.params()?);
    let taken = acquire(&input.into_app(), [key.clone()].into(), params).await?;
    let fence = taken
        .grant
        .as_ref()
        .map(|grant| grant.holders[0].1.fence.get());
    let mut path = String::with_capacity(key.len() + 64);
    api::push_lock_path(&mut path, &key);
    path.push('?');
    Ok(taken.reply(path, |term| api::Grant { key, fence, term }))
}

/// Renew a lease
///
/// Leaves at least `ttl`. Renewals never add up and never shorten the term, and the fence stays.
#[utoipa::path(
    patch, path = "/locks/{key}", tag = "locks", params(KeyPath, RenewParams),
    responses((status = 200, description = "Renewed", body = api::Grant), NotHeld, CommonErrors),
)]
pub async fn renew_lock(input: Input) -> Result<Response, Failure> {
    let key = input.key(Role::Lock)?;
    let grant = renew(&input, [key.clone()].into(), input.params()?).await?;
    let fence = Some(grant.holders[0].1.fence.get());
    Ok(view::json(
        StatusCode::OK,
        &api::Grant {
            key,
            fence,
            term: view::term(&grant),
        },
    ))
}

/// Release a lease, or break a lock
///
/// Gives back `lease`. With `force=true` it ends the holder that has `fence`, or else every holder.
#[utoipa::path(
    delete, path = "/locks/{key}", tag = "locks", params(KeyPath, ReleaseParams),
    responses((status = 204, description = "Released"), NotHeld, CommonErrors),
)]
pub async fn release_lock(input: Input) -> Result<Response, Failure> {
    let (key, params) = (input.key(Role::Lock)?, input.params()?);
    release(input, [key].into(), params).await
}

/// The outcome of an acquire.
pub struct Taken {
    term: api::Term,
    /// `None` if degraded.
    pub grant: Option<Grant>,
}

impl Taken {
    /// `location` is the lock's URL, up to where its `lease` goes.
    pub fn reply<B: serde::Serialize>(
        self,
        mut location: String,
        body: impl FnOnce(api::Term) -> B,
    ) -> Response {
        if self.grant.is_none_or(|grant| grant.repeat) {
            return view::json(StatusCode::OK, &body(self.term));
        }
        location.extend(["lease=", &self.term.lease]);
        let mut response = view::json(StatusCode::CREATED, &body(self.term));
        let location = HeaderValue::try_from(location).expect("the location is percent-encoded");
        response.headers_mut().insert(header::LOCATION, location);
        response
    }
}

pub async fn acquire(app: &App, keys: Keys, params: AcquireParams) -> Result<Taken, Failure> {
    let service = &app.service;
    let fail_open = params.fail_open == Some(true);
    let request = check(params, service.limits().max_holders)?;
    let (waits, fallback) = (request.wait > 0, fail_open.then(|| request.claim.clone()));
    match (service.acquire(keys, request).await, fallback) {
        (Ok(grant), _) => Ok(Taken {
            term: view::term(&grant),
            grant: Some(grant),
        }),
        (
            Err(Refusal::Unavailable(outage, _)),
            Some(Claim {
                lease,
                owner,
                mode,
                ttl,
                ..
            }),
        ) if outage.unreachable => {
            app.metrics.degraded_grants.inc();
            let expires_at = Timestamp(SystemTime::now() + Duration::from_micros(ttl.micros()));
            let ttl_ms = ttl.micros() / MILLISECOND;
            Ok(Taken {
                term: api::Term {
                    lease,
                    mode,
                    owner,
                    ttl_ms,
                    waited_ms: 0,
                    expires_at,
                    degraded: true,
                },
                grant: None,
            })
        }
        (Err(refusal), _) => {
            let mut failure = Failure::from(refusal);
            failure.0.ticket.take_if(|_| !waits);
            Err(failure)
        }
    }
}

pub async fn renew(input: &Input, keys: Keys, params: RenewParams) -> Result<Grant, Failure> {
    Ok(input
        .app
        .service
        .renew(keys, params.lease, ttl(params.ttl)?)
        .await?)
}

pub async fn release(input: Input, keys: Keys, params: ReleaseParams) -> Result<Response, Failure> {
    let ReleaseParams {
        lease,
        min_hold,
        force: forced,
        fence,
    } = params;
    if min_hold.is_some_and(|Span(hold)| !hold.is_zero()) {
        return Err(Failure::invalid(
            "`min_hold` can only be 0 on a release, which lifts it; set it when acquiring",
        ));
    }
    match (lease, forced == Some(true), fence) {
        (Some(lease), false, None) => {
            input
                .into_app()
                .service
                .release(keys, lease, min_hold.is_some())
                .await?
        }
        (None, true, fence) => return Box::pin(force(input, keys, fence)).await,
        (Some(_), true, _) => {
            return Err(Failure::invalid(
                "`force` ends other people's leases, and `lease` your own; give one of them",
            ));
        }
        (_, false, Some(_)) => {
            return Err(Failure::invalid(
                "`fence` picks the holder to force; add `force=true`",
            ));
        }
        (None, false, None) => {
            return Err(Failure::invalid(
                "`lease` is missing; give the one from the grant, or `force=true`",
            ));
        }
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn force(input: Input, keys: Keys, fence: Option<u64>) -> Result<Response, Failure> {
    input.caller.allow(Role::Admin, &keys)?;
    if fence.is_some() && keys.len() > 1 {
        return Err(Failure::invalid(
            "a `fence` belongs to one key; force the keys one by one",
        ));
    }
    let target = fence
        .map(Fence::try_from)
        .transpose()
        .map_err(blame("fence"))?;
    // In a task of its own, so that hanging up cannot keep a force out of the log.
    let forcing = tokio::spawn(async move {
        let outcome = input
            .app
            .service
            .force(keys.clone(), target)
            .await
            .map_err(Failure::from);
        let result = outcome
            .as_ref()
            .map_or_else(|failure| failure.0.code.into(), |()| "done");
        let id = input.request_id.unwrap_or_else(new_request_id);
        tracing::warn!(token = input.caller.name, keys = ?keys, fence, result, request_id = id.to_str().ok(), "force");
        ([(REQUEST_ID, id)], outcome.map(|()| StatusCode::NO_CONTENT)).into_response()
    });
    forcing
        .await
        .map_err(|_| Refusal::ShuttingDown(None).into())
}

fn check(params: AcquireParams, max_holders: u32) -> Result<Acquire, Invalid> {
    let mode = match (params.mode, params.limit) {
        (Some(Mode::Exclusive), Some(_)) => {
            return Err(Invalid(
                "`limit` makes a lock shared, so it cannot go with `mode=exclusive`; drop one"
                    .into(),
            ));
        }
        (_, Some(limit)) if !(1..=max_holders).contains(&limit) => {
            return Err(Invalid(format!(
                "`limit` must be between 1 and {max_holders}, which is `--max-holders`"
            )));
        }
        (_, Some(_)) => Mode::Shared,
        (mode, None) => mode.unwrap_or_default(),
    };
    let at_most = |span: Option<Span>, most: Micros, excess: &str| match span
        .map_or(0, |Span(span)| micros(span))
    {
        length if length <= most => Ok(length),
        _ => Err(Invalid(excess.into())),
    };
    let wait = at_most(
        params.wait,
        MAX_WAIT,
        "`wait` must be between 0 and 1h; join longer waits with `ticket`",
    )?;
    let min_hold = at_most(
        params.min_hold,
        Ttl::MAX.micros(),
        "`min_hold` must be between 0 and 30d",
    )?;
    let ticket = params
        .ticket
        .as_deref()
        .map(str::trim)
        .filter(|ticket| !ticket.is_empty())
        .map(ticket)
        .transpose()?;
    let (named, ttl) = (
        params.lease.is_some(),
        ttl(params.ttl)?.unwrap_or(Ttl::DEFAULT),
    );
    let lease = params
        .lease
        .unwrap_or_else(|| Lease::from_random(rand::random()));
    let claim = Claim {
        lease,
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

/// A ticket is a time in microseconds. A 0 or a 1 from a careless client must not jump the queue.
fn ticket(text: &str) -> Result<Ticket, Invalid> {
    let plausible = text
        .parse()
        .ok()
        .filter(|time| *time >= 1_000_000_000 * SECOND);
    plausible.ok_or_else(|| {
        Invalid("`ticket` must be one from a 409 or a 503; leave it out on a first try".into())
    })
}

fn ttl(span: Option<Span>) -> Result<Option<Ttl>, Invalid> {
    span.map(|Span(span)| Ttl::try_from(span))
        .transpose()
        .map_err(blame("ttl"))
}

fn blame(name: &str) -> impl Fn(Invalid) -> Invalid {
    move |error| Invalid(format!("`{name}`: {error}"))
}
