//! Lists the leases that have ended, a page at a time.

use std::{sync::Arc, time::UNIX_EPOCH};

use axum::{extract::State, http::StatusCode, response::Response};

use super::{checks, cursor::Filter, errors::CommonErrors, topic::topic};
use crate::{
    api::{HistoryPage, HistoryParams, Timestamp},
    http::{
        app::App,
        effort,
        extractors::{Caller, Params},
        failure::Failure,
        view,
    },
    lock::StoreTime,
    service::HistoryQuery,
};

/// Read the history
///
/// The leases that expired, were forced or lasted a second, the latest first. Follow `cursor` until it is null.
#[utoipa::path(
    get, path = "/history", tag = "events", params(HistoryParams),
    responses((status = 200, description = "One page", body = HistoryPage), CommonErrors),
)]
pub async fn read_history(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    Params(params): Params<HistoryParams>,
) -> Result<Response, Failure> {
    let filter = Filter::of(&("history", &params.key, &params.prefix, params.at));
    let on_wall_clock =
        |Timestamp(at)| StoreTime::ZERO + at.duration_since(UNIX_EPOCH).unwrap_or_default();
    let query = HistoryQuery {
        topic: topic(params.key, params.prefix, &token)?,
        at: params.at.map(on_wall_clock),
        cursor: filter.position(params.cursor.as_deref())?,
        page_size: checks::page_size(params.page_size)?,
    };
    let endings = app.service.history(query).await?;
    app.service
        .pace(effort::to_show_leases(endings.leases.len()))
        .await;
    let page = HistoryPage {
        leases: endings
            .leases
            .iter()
            .map(|ending| view::past_lease(ending))
            .collect(),
        cursor: endings.cursor.map(|next| filter.cursor(&next)),
    };
    Ok(view::json(StatusCode::OK, &page))
}
