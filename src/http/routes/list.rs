//! Lists the taken keys, a page at a time.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode, response::Response};

use super::{checks, cursor::Filter, errors::CommonErrors};
use crate::{
    api::{ListParams, LockPage},
    http::{
        app::App,
        effort,
        extractors::{Caller, Params},
        failure::Failure,
        view,
    },
    service::ListQuery,
};

/// List the taken keys
///
/// Follow `cursor` until it is null. A key that is taken throughout comes at least once.
#[utoipa::path(
    get, path = "/locks", tags = ["locks", "sets"], params(ListParams),
    responses((status = 200, description = "One page", body = LockPage), CommonErrors),
)]
pub async fn list_locks(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    Params(params): Params<ListParams>,
) -> Result<Response, Failure> {
    let prefix = params.prefix.unwrap_or_default();
    let prefixes = token.visible(&prefix);
    let contains = params
        .contains
        .filter(|text| !text.is_empty())
        .map(|text| text.to_lowercase());
    let contended = params.contended == Some(true);
    let filter = Filter::of(&(&prefix, &prefixes, &contains, contended));
    let query = ListQuery {
        prefixes,
        contains,
        contended,
        page_size: checks::page_size(params.page_size)?,
        cursor: filter.position(params.cursor.as_deref())?,
    };
    let listing = app.service.list(query).await?;
    app.service
        .pace(listing.locks.iter().map(effort::to_show_state).sum())
        .await;
    let page = LockPage {
        locks: listing.locks.iter().map(view::state).collect(),
        cursor: listing.cursor.map(|next| filter.cursor(&next)),
    };
    Ok(view::json(StatusCode::OK, &page))
}
