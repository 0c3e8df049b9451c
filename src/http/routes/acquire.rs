//! Takes one key, or a set.

use std::sync::Arc;

use std::time::Duration;

use axum::{
    extract::State,
    http::{HeaderValue, StatusCode, header},
    response::Response,
};
use percent_encoding::utf8_percent_encode;
use serde::Serialize;

use super::{
    checks,
    errors::{AcquireErrors, CommonErrors},
};
use crate::{
    api::{self, AcquireParams, SetGrant, WithKeys},
    http::{
        app::App,
        extractors::{Caller, KeyPath, Params},
        failure::Failure,
        tokens::Role,
        view,
    },
    lock::{Key, Keys, Lease},
    service::{Grant, Refusal},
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
        AcquireErrors, CommonErrors,
    ),
)]
pub async fn acquire_lock(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    KeyPath { key }: KeyPath,
    Params(params): Params<AcquireParams>,
) -> Result<Response, Failure> {
    let keys = Keys::from([key.clone()]);
    token.allow(Role::Lock, &keys)?;
    let (term, grant) = acquire(&app, keys, params).await?;
    let fence = grant.as_ref().map(view::fence);
    let location = is_new(grant.as_ref()).then(|| lock_location(&app.base_path, &key, &term.lease));
    Ok(reply(location, &api::Grant { key, fence, term }))
}

/// Take a set of locks
///
/// Grants every key under one lease, or none. Sets queue fairly, and never deadlock.
#[utoipa::path(
    post, path = "/locks", tag = "sets",
    request_body(content = inline(WithKeys<AcquireParams>),
        example = json!({"keys": ["accounts/1", "accounts/2"], "ttl": "30s", "wait": "5s"})),
    responses(
        (status = 201, description = "Granted", body = SetGrant,
            headers(("Location" = String, description = "The URL to renew and release it at. A large set's lacks `keys`"))),
        (status = 200, description = "A repeat of a live lease, or a degraded grant", body = SetGrant),
        AcquireErrors, CommonErrors,
    ),
)]
pub async fn acquire_set(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    WithKeys { keys, params }: WithKeys<AcquireParams>,
) -> Result<Response, Failure> {
    token.allow(Role::Lock, &keys)?;
    let (term, grant) = acquire(&app, keys.clone().into(), params).await?;
    let fences = match &grant {
        Some(grant) => view::fences(grant),
        None => keys.iter().map(|key| (key.clone(), None)).collect(),
    };
    let location = is_new(grant.as_ref()).then(|| set_location(&app.base_path, &keys, &term.lease));
    Ok(reply(location, &SetGrant { keys, fences, term }))
}

/// A degraded term has no grant behind it.
async fn acquire(
    app: &App,
    keys: Keys,
    params: AcquireParams,
) -> Result<(api::Term, Option<Grant>), Failure> {
    let fail_open = params.fail_open == Some(true);
    let request = checks::acquire(params, app.service.limits().max_holders)?;
    let waits = request.wait > Duration::ZERO;
    let degraded_claim = fail_open.then(|| request.claim.clone());

    let refusal = match app.service.acquire(keys, request).await {
        Ok(grant) => return Ok((view::term(&grant), Some(grant))),
        Err(refusal) => refusal,
    };
    let unreachable = matches!(&refusal, Refusal::Unavailable(outage, _) if outage.unreachable);
    if unreachable && let Some(claim) = degraded_claim {
        app.metrics.degraded_grants.inc();
        return Ok((view::degraded_term(claim), None));
    }
    let mut failure = Failure::from(refusal);
    if !waits {
        // It never queued, so it has no place to come back to.
        failure.0.ticket = None;
    }
    Err(failure)
}

fn is_new(grant: Option<&Grant>) -> bool {
    grant.is_some_and(|grant| !grant.repeat)
}

/// Only a new lease has a `location`.
fn reply(location: Option<String>, body: &impl Serialize) -> Response {
    let Some(location) = location else {
        return view::json(StatusCode::OK, body);
    };
    let location = HeaderValue::try_from(location).expect("the location is percent-encoded");
    let mut response = view::json(StatusCode::CREATED, body);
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
