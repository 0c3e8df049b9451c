//! Acquire, renew and release on a set of keys.

use std::collections::BTreeMap;

use axum::{http::StatusCode, response::Response};
use percent_encoding::utf8_percent_encode;

use super::{
    input::Input,
    locks,
    openapi::{AcquireErrors, CommonErrors, NotHeld},
    problem::Failure,
    tokens::Role,
    view,
};
use crate::{
    api::{self, AcquireParams, ReleaseParams, RenewParams, SetGrant, WithKeys},
    lock::Key,
    service::Grant,
};

/// A set with more bytes of keys is left out of its `Location`, which proxies would refuse.
const MAX_LOCATION_KEY_BYTES: usize = 500;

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
pub async fn acquire_set(input: Input) -> Result<Response, Failure> {
    let (keys, params) = input.keys_and_params(Role::Lock)?;
    let taken = locks::acquire(&input.into_app(), keys.clone(), params).await?;
    let fences = taken.grant.as_ref().map_or_else(
        || keys.iter().map(|key| (key.clone(), None)).collect(),
        fences,
    );
    let mut path = String::from("/locks?");
    if keys.iter().map(|key| key.len() + 3).sum::<usize>() <= MAX_LOCATION_KEY_BYTES {
        let array = serde_json::to_string(&keys).expect("keys always encode");
        path += &format!("keys={}&", utf8_percent_encode(&array, api::RESERVED));
    }
    Ok(taken.reply(path, |term| SetGrant {
        keys: keys.into_vec(),
        fences,
        term,
    }))
}

/// Renew a set
///
/// Renews the lease on every key, or on none.
#[utoipa::path(
    patch, path = "/locks", tag = "sets",
    request_body(content = inline(WithKeys<RenewParams>),
        example = json!({"keys": ["accounts/1", "accounts/2"], "lease": "6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3"})),
    responses((status = 200, description = "Renewed", body = SetGrant), NotHeld, CommonErrors),
)]
pub async fn renew_set(input: Input) -> Result<Response, Failure> {
    let (keys, params) = input.keys_and_params(Role::Lock)?;
    let grant = locks::renew(&input, keys.clone(), params).await?;
    Ok(view::json(
        StatusCode::OK,
        &SetGrant {
            keys: keys.into_vec(),
            fences: fences(&grant),
            term: view::term(&grant),
        },
    ))
}

/// Release a set
///
/// Frees every key that the lease still holds. The reply is 410 if any was not held.
#[utoipa::path(
    delete, path = "/locks", tag = "sets",
    request_body(content = inline(WithKeys<ReleaseParams>),
        example = json!({"keys": ["accounts/1", "accounts/2"], "lease": "6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3"})),
    responses((status = 204, description = "Released"), NotHeld, CommonErrors),
)]
pub async fn release_set(input: Input) -> Result<Response, Failure> {
    let (keys, params) = input.keys_and_params(Role::Lock)?;
    locks::release(input, keys, params).await
}

fn fences(grant: &Grant) -> BTreeMap<Key, Option<u64>> {
    grant
        .holders
        .iter()
        .map(|(key, holder)| (key.clone(), Some(holder.fence.get())))
        .collect()
}
