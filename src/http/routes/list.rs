//! Lists the taken keys, a page at a time.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode, response::Response};

use super::{checks, cursor::Filter, errors::CommonErrors};
use crate::{
    api::{ListParams, LockPage},
    http::{
        app::App,
        extractors::{Caller, Params},
        failure::Failure,
        view,
    },
};

/// List the taken keys
///
/// Follow `cursor` until it is null. A key that is taken throughout comes at least once.
#[utoipa::path(
    get, path = "/locks", tag = "locks", params(ListParams),
    responses((status = 200, description = "One page", body = LockPage), CommonErrors),
)]
pub async fn list_locks(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    Params(params): Params<ListParams>,
) -> Result<Response, Failure> {
    let page_size = params.page_size.unwrap_or(100) as usize;
    if !(1..=1000).contains(&page_size) {
        return Err(Failure::invalid("`page_size` must be between 1 and 1000"));
    }
    let prefix = params.prefix.unwrap_or_default();
    let filter = Filter {
        visible: token.visible(&prefix),
        prefix,
        contended: params.contended == Some(true),
    };
    let cursor = checks::unless_blank(params.cursor.as_deref());
    let position = cursor.map(|cursor| filter.position(cursor)).transpose()?;

    let listing = app
        .service
        .list(&filter.visible, filter.contended, position, page_size)
        .await?;
    let page = LockPage {
        locks: listing.locks.iter().map(view::state).collect(),
        cursor: listing.cursor.map(|next| filter.cursor(&next)),
    };
    Ok(view::json(StatusCode::OK, &page))
}
