//! Carries out many acquires, renewals and releases from one request.

use std::sync::Arc;

use axum::{
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures_util::future::join_all;
use tower_http::request_id::RequestId;

use super::{acquire::acquire, errors::CommonErrors, release::release, renew::renew};
use crate::{
    api::{Call, CallBody, CallReply, Op, Span},
    http::{
        app::App,
        extractors::{Caller, Calls, GivenId},
        failure::Failure,
        middleware::REQUEST_ID,
        operation::Operation,
        tokens::Token,
        view,
    },
    service::{Lane, Service},
};

/// Without a bound, a small batch on one crowded key could be answered with a gigabyte.
const MAX_HOLDERS_SHOWN: usize = 10;

/// Make many calls at once
///
/// Takes up to 1,000 acquires, renewals and releases, and answers each as its own route would.
/// They start in order, and each succeeds or fails alone. None can `wait`.
#[utoipa::path(
    post, path = "/batch", tag = "batches",
    request_body(content = Vec<Call>, example = json!([
        {"op": "acquire", "key": "reports/daily", "lease": "6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3", "ttl": "10m"},
        {"op": "release", "key": "reports/daily", "lease": "6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3"}
    ])),
    responses(
        (status = 200, description = "A reply to each call, in order", body = inline(Vec<CallReply<CallBody>>),
            example = json!([
                {"status": 201, "body": {
                    "key": "reports/daily", "fence": 1798872471000123_u64, "lease": "6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3",
                    "mode": "exclusive", "owner": null, "ttl_ms": 600000, "waited_ms": 0,
                    "expires_at": "2027-01-02T06:57:51.000Z", "degraded": false
                }},
                {"status": 204, "body": null}
            ])),
        CommonErrors,
    ),
)]
pub async fn run_batch(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    id: GivenId,
    Calls(calls): Calls,
) -> Response {
    let id = id.if_it(calls.iter().flatten().any(forces));
    let keys = calls
        .iter()
        .flatten()
        .map(|call| call.target.key_count())
        .sum();
    let only_maintains = calls
        .iter()
        .flatten()
        .all(|call| !matches!(call.op, Op::Acquire(_)) && !forces(call));
    let service = app.service.in_lane(Lane::of(keys, only_maintains));
    let answer = async |call: Result<Call, Failure>| {
        let operation = call.as_ref().map_or(Operation::Other, operation_of);
        let outcome = match call {
            Ok(call) => carry_out(&app, &service, &token, id.as_ref(), call).await,
            Err(malformed) => Err(malformed),
        };
        let error = outcome.as_ref().err().map(|Failure(problem)| problem.code);
        app.metrics.count(operation, error);
        outcome.unwrap_or_else(refusal)
    };
    let replies = join_all(calls.into_iter().map(answer)).await;
    let header = id.map(|id| [(REQUEST_ID, id.into_header_value())]);
    (header, view::json(StatusCode::OK, &replies)).into_response()
}

async fn carry_out(
    app: &App,
    service: &Service,
    token: &Arc<Token>,
    id: Option<&RequestId>,
    Call { op, target }: Call,
) -> Result<CallReply<CallBody>, Failure> {
    let (status, body) = match op {
        Op::Acquire(params) => {
            if params.wait.is_some_and(|Span(wait)| !wait.is_zero()) {
                return Err(Failure::invalid(
                    "a call in a batch cannot `wait`; send it as a request of its own",
                ));
            }
            let (status, grant) = acquire(app, service, token, target, params).await?;
            (status, Some(grant))
        }
        Op::Renew(params) => (
            StatusCode::OK,
            Some(renew(service, token, target, params).await?),
        ),
        Op::Release(params) => (
            release(service, token, id, target.keys(), params).await?,
            None,
        ),
    };
    let status = status.as_u16();
    Ok(CallReply { status, body })
}

fn forces(call: &Call) -> bool {
    matches!(&call.op, Op::Release(params) if params.force == Some(true))
}

fn operation_of(call: &Call) -> Operation {
    match call.op {
        Op::Acquire(_) => Operation::Acquire,
        Op::Renew(_) => Operation::Renew,
        Op::Release(_) => Operation::Release,
    }
}

fn refusal(Failure(mut problem): Failure) -> CallReply<CallBody> {
    if let Some(holders) = &mut problem.holders {
        holders.truncate(MAX_HOLDERS_SHOWN);
        holders.shrink_to_fit();
    }
    CallReply {
        status: problem.status,
        body: Some(CallBody::Problem(problem)),
    }
}
