//! Takes one key, or a set.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::State,
    http::{HeaderValue, StatusCode, header},
    response::Response,
};
use percent_encoding::utf8_percent_encode;

use super::{
    checks,
    errors::{CommonErrors, Locked, SetLocked},
};
use crate::{
    api::{self, AcquireParams, CallBody, SetGrant, Target, WithKeys},
    http::{
        app::App,
        effort,
        extractors::{Caller, KeyPath, Params},
        failure::Failure,
        tokens::{Role, Token},
        view,
    },
    lock::{Key, Lease},
    service::{Refusal, Service},
};

/// A set with more bytes of keys is left out of its `Location`, which proxies would refuse.
const MAX_LOCATION_KEY_BYTES: usize = 500;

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
        Locked, CommonErrors,
    ),
)]
pub async fn acquire_lock(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    KeyPath { key }: KeyPath,
    Params(params): Params<AcquireParams>,
) -> Result<Response, Failure> {
    let (status, grant) = acquire(&app, &app.service, &token, Target::Key(key), params).await?;
    Ok(reply(&app.base_path, status, &grant))
}

/// Take a set of locks
///
/// Grants every key under one lease, or none; with `pick`, any that many. Sets queue fairly, and never deadlock.
#[utoipa::path(
    post, path = "/locks", tag = "sets",
    request_body(content = inline(WithKeys<AcquireParams>),
        example = json!({"keys": ["accounts/1", "accounts/2"], "lease": "6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3",
            "ttl": "10m", "wait": "5s", "owner": "worker-1"})),
    responses(
        (status = 201, description = "Granted", body = SetGrant,
            headers(("Location" = String, description = "The URL to renew and release it at. A large set's lacks `keys`"))),
        (status = 200, description = "A repeat of a live lease, or a degraded grant", body = SetGrant),
        SetLocked, CommonErrors,
    ),
)]
pub async fn acquire_set(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    WithKeys { keys, params }: WithKeys<AcquireParams>,
) -> Result<Response, Failure> {
    let (status, grant) = acquire(&app, &app.service, &token, Target::Keys(keys), params).await?;
    Ok(reply(&app.base_path, status, &grant))
}

/// The status is 201 for a new lease, and otherwise 200.
pub async fn acquire(
    app: &App,
    service: &Service,
    token: &Token,
    target: Target,
    params: AcquireParams,
) -> Result<(StatusCode, CallBody), Failure> {
    let keys = target.keys();
    token.allow(Role::Lock, &keys)?;
    let fail_open = params.fail_open == Some(true);
    let (mut request, brought) =
        checks::acquire(params, &target, token, service.limits().max_holders)?;
    token.allow_priority(request.claim.priority)?;
    // One that never queues has no place to come back to.
    let gets_ticket = request.wait > Duration::ZERO || request.keep_place;
    let degraded_claim = fail_open.then(|| request.claim.clone());

    let outcome = async {
        if let Some(sealed) = &brought {
            request.ticket = Box::pin(service.unseal(&keys, sealed)).await?;
        }
        service.acquire(keys, request).await
    };
    let refusal = match outcome.await {
        Ok(grant) => {
            let status = if grant.repeat {
                StatusCode::OK
            } else {
                StatusCode::CREATED
            };
            return Ok((status, view::grant(target, &grant)));
        }
        Err(refusal) => refusal,
    };
    if let Refusal::Locked(state, _) = &refusal {
        service.pace(effort::to_show_state(state)).await;
    }
    let unreachable = matches!(&refusal, Refusal::Unavailable(outage, _) if outage.unreachable);
    if unreachable && let Some(claim) = degraded_claim {
        app.metrics.degraded_grants.inc();
        return Ok((StatusCode::OK, view::degraded_grant(target, claim)));
    }
    let ticket = match (refusal.ticket().filter(|_| gets_ticket), &refusal) {
        (Some(ticket), _) => Some(service.seal(&target.keys(), ticket)),
        (None, Refusal::Unavailable(..) | Refusal::ShuttingDown(_)) => brought,
        (None, _) => None,
    };
    let mut failure = Failure::from(refusal);
    failure.0.ticket = ticket.map(|ticket| ticket.to_string());
    Err(failure)
}

/// Only a new lease has a `Location`.
fn reply(base_path: &str, status: StatusCode, grant: &CallBody) -> Response {
    let mut response = view::json(status, grant);
    let location = match (status, grant) {
        (StatusCode::CREATED, CallBody::Grant(grant)) => {
            lock_location(base_path, &grant.key, &grant.term.lease)
        }
        (StatusCode::CREATED, CallBody::SetGrant(grant)) => {
            set_location(base_path, &grant.keys, &grant.term.lease)
        }
        _ => return response,
    };
    let location = HeaderValue::try_from(location).expect("the location is percent-encoded");
    response.headers_mut().insert(header::LOCATION, location);
    response
}

fn lock_location(base_path: &str, key: &Key, lease: &Lease) -> String {
    let mut location = String::with_capacity(base_path.len() + key.len() + 64);
    location.push_str(base_path);
    api::push_lock_path(&mut location, key);
    location.extend(["?lease=", lease]);
    location
}

fn set_location(base_path: &str, keys: &[Key], lease: &Lease) -> String {
    let mut location = format!("{base_path}/locks?");
    // In JSON, each key also has two quotes and a comma.
    let key_bytes: usize = keys.iter().map(|key| key.len() + 3).sum();
    if key_bytes <= MAX_LOCATION_KEY_BYTES {
        let array = serde_json::to_string(keys).expect("keys always encode");
        location += &format!("keys={}&", utf8_percent_encode(&array, api::RESERVED));
    }
    location.extend(["lease=", lease]);
    location
}
