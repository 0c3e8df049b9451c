//! Who holds what.

use axum::{http::StatusCode, response::Response};

use super::{
    input::Input,
    openapi::{CommonErrors, KeyPath},
    problem::Failure,
    tokens::Role,
    view,
};
use crate::api::{ListParams, LockPage, LockState, NoParams};

/// Inspect a key
///
/// Shows its holders and how many wait. A free key is no error.
#[utoipa::path(
    get, path = "/locks/{key}", tag = "locks", params(KeyPath),
    responses((status = 200, description = "The key as it is now", body = LockState), CommonErrors),
)]
pub async fn inspect_lock(input: Input) -> Result<Response, Failure> {
    let (key, NoParams {}) = (input.key(Role::Read)?, input.params()?);
    Ok(view::json(
        StatusCode::OK,
        &view::state(&input.app.service.inspect(key).await?),
    ))
}

/// List the taken keys
///
/// Follow `cursor` until it is null. A key that is taken throughout comes at least once.
#[utoipa::path(
    get, path = "/locks", tag = "locks", params(ListParams),
    responses((status = 200, description = "One page", body = LockPage), CommonErrors),
)]
pub async fn list_locks(input: Input) -> Result<Response, Failure> {
    let ListParams {
        prefix,
        contended,
        page_size,
        cursor,
    } = input.params()?;
    let page_size = page_size.unwrap_or(100);
    if !(1..=1000).contains(&page_size) {
        return Err(Failure::invalid("`page_size` must be between 1 and 1000"));
    }
    let prefixes = input.caller.visible(&prefix.unwrap_or_default());
    let cursor = cursor
        .as_deref()
        .map(str::trim)
        .filter(|cursor| !cursor.is_empty());
    let listing = input
        .app
        .service
        .list(
            &prefixes,
            contended == Some(true),
            cursor,
            page_size as usize,
        )
        .await?;
    let page = LockPage {
        locks: listing.locks.iter().map(view::state).collect(),
        cursor: listing.cursor,
    };
    Ok(view::json(StatusCode::OK, &page))
}
