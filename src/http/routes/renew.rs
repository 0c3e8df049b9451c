//! Renews a lease on one key, or on a set.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode, response::Response};

use super::{
    checks,
    errors::{CommonErrors, NotHeld, SetNotHeld},
};
use crate::{
    api::{self, CallBody, RenewParams, SetGrant, Target, WithKeys},
    http::{
        app::App,
        extractors::{Caller, KeyPath, Params},
        failure::Failure,
        tokens::{Role, Token},
        view,
    },
    service::Service,
};

/// Renew a lease
///
/// Leaves at least `ttl`. Renewals never add up and never shorten the term, and the fence stays.
#[utoipa::path(
    patch, path = "/locks/{key}", tag = "locks", params(KeyPath, RenewParams),
    responses((status = 200, description = "Renewed", body = api::Grant), NotHeld, CommonErrors),
)]
pub async fn renew_lock(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    KeyPath { key }: KeyPath,
    Params(params): Params<RenewParams>,
) -> Result<Response, Failure> {
    let grant = renew(&app.service, &token, Target::Key(key), params).await?;
    Ok(view::json(StatusCode::OK, &grant))
}

/// Renew a set
///
/// Renews the lease on every key, or on none.
#[utoipa::path(
    patch, path = "/locks", tag = "sets",
    request_body(content = inline(WithKeys<RenewParams>),
        example = json!({"keys": ["accounts/1", "accounts/2"], "lease": "6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3"})),
    responses((status = 200, description = "Renewed", body = SetGrant), SetNotHeld, CommonErrors),
)]
pub async fn renew_set(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    WithKeys { keys, params }: WithKeys<RenewParams>,
) -> Result<Response, Failure> {
    let grant = renew(&app.service, &token, Target::Keys(keys), params).await?;
    Ok(view::json(StatusCode::OK, &grant))
}

pub async fn renew(
    service: &Service,
    token: &Token,
    target: Target,
    params: RenewParams,
) -> Result<CallBody, Failure> {
    let keys = target.keys();
    token.allow(Role::Lock, &keys)?;
    let ttl = checks::ttl(params.ttl)?;
    let grant = service.renew(keys, params.lease, ttl).await?;
    Ok(view::grant(target, &grant))
}
