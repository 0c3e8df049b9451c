//! Routes for load balancers and monitoring.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

use super::errors::{NotReady, Unauthorized};
use crate::{
    api::{Code, Health},
    http::{app::App, extractors::Caller, failure::Failure, view},
    service::Obstacle,
};

/// Is the process up?
#[utoipa::path(
    get, path = "/healthz", tag = "operations", security(()),
    responses((status = 200, description = "It is", body = Health, example = json!({"status": "up"}))),
)]
pub async fn check_health() -> Response {
    healthy("up", None)
}

/// Can it grant locks now?
#[utoipa::path(
    get, path = "/readyz", tag = "operations", security(()),
    responses((status = 200, description = "It can", body = Health), NotReady),
)]
pub async fn check_readiness(State(app): State<Arc<App>>) -> Result<Response, Failure> {
    let readiness = app.service.readiness();
    let Some(obstacle) = readiness.obstacle else {
        return Ok(healthy("ready", readiness.store_id));
    };
    let mut failure = unready(obstacle);
    failure.0.store_id = readiness.store_id;
    Err(failure)
}

/// Metrics for Prometheus
#[utoipa::path(
    get, path = "/metrics", tag = "operations",
    responses(
        (status = 200, description = "In the OpenMetrics text format", body = String,
            content_type = "application/openmetrics-text",
            example = "# HELP latchd_waiters Requests that are queued on this node.\n# TYPE latchd_waiters gauge\nlatchd_waiters 2\n# EOF\n"),
        Unauthorized,
    ),
)]
pub async fn read_metrics(State(app): State<Arc<App>>, _: Caller) -> Response {
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, content_type)], app.metrics.encode()).into_response()
}

fn healthy(status: &str, store_id: Option<String>) -> Response {
    let status = status.into();
    view::json(StatusCode::OK, &Health { status, store_id })
}

fn unready(obstacle: Obstacle) -> Failure {
    match obstacle {
        Obstacle::ShuttingDown => {
            Failure::new(Code::ShuttingDown, "this node is stopping; use another")
        }
        Obstacle::StoreDown(cause) => Failure::new(Code::StoreUnavailable, &*cause),
        Obstacle::Recovering => Failure::new(
            Code::StoreUnavailable,
            "the store is being joined or is recovering; wait a few seconds",
        ),
        Obstacle::Waiting(missing) => Failure::new(Code::StoreUnavailable, missing.to_string()),
        Obstacle::StoreFull(advice) => Failure::new(Code::StoreUnavailable, advice),
    }
}
