//! Shows one key.

use std::{slice, sync::Arc};

use axum::{extract::State, http::StatusCode, response::Response};

use super::errors::CommonErrors;
use crate::{
    api::{InspectParams, LockState},
    http::{
        app::App,
        effort,
        extractors::{Caller, KeyPath, Params},
        failure::Failure,
        tokens::Role,
        view,
    },
};

/// Inspect a key
///
/// Shows its holders, and how many wait or who. A free key is no error.
#[utoipa::path(
    get, path = "/locks/{key}", tag = "locks", params(KeyPath, InspectParams),
    responses((status = 200, description = "The key as it is now", body = LockState), CommonErrors),
)]
pub async fn inspect_lock(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    KeyPath { key }: KeyPath,
    Params(params): Params<InspectParams>,
) -> Result<Response, Failure> {
    token.allow(Role::Read, slice::from_ref(&key))?;
    let state = app
        .service
        .inspect(key, params.waiters == Some(true))
        .await?;
    app.service.pace(effort::to_show_state(&state)).await;
    Ok(view::json(StatusCode::OK, &view::state(&state)))
}
