//! Releases or forces one key, or a set.

use std::sync::Arc;

use axum::{
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use tower_http::request_id::RequestId;

use super::{
    checks,
    errors::{CommonErrors, NotHeld, SetNotHeld},
};
use crate::{
    api::{ReleaseParams, Span, WithKeys},
    http::{
        app::App,
        extractors::{Caller, GivenId, KeyPath, Params},
        failure::Failure,
        middleware::REQUEST_ID,
        tokens::{Role, Token},
    },
    lock::{Fence, Force, Keys},
    service::{Refusal, Service},
};

/// Release a lease, or break a lock
///
/// Gives back `lease`, or takes it out of the queue. With `force=true` it ends the holder that has `fence`, or else every holder.
#[utoipa::path(
    delete, path = "/locks/{key}", tag = "locks", params(KeyPath, ReleaseParams),
    responses((status = 204, description = "Released"), NotHeld, CommonErrors),
)]
pub async fn release_lock(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    id: GivenId,
    KeyPath { key }: KeyPath,
    Params(params): Params<ReleaseParams>,
) -> Response {
    reply(&app, &token, id, [key].into(), params).await
}

/// Release a set
///
/// Frees every key that the lease still holds. The reply is 410 if any was not held.
#[utoipa::path(
    delete, path = "/locks", tag = "sets",
    request_body(content = inline(WithKeys<ReleaseParams>),
        example = json!({"keys": ["accounts/1", "accounts/2"], "lease": "6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3"})),
    responses((status = 204, description = "Released"), SetNotHeld, CommonErrors),
)]
pub async fn release_set(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    id: GivenId,
    WithKeys { keys, params }: WithKeys<ReleaseParams>,
) -> Response {
    reply(&app, &token, id, keys.into(), params).await
}

async fn reply(
    app: &Arc<App>,
    token: &Arc<Token>,
    id: GivenId,
    keys: Keys,
    params: ReleaseParams,
) -> Response {
    let id = id.if_it(params.force == Some(true));
    let outcome = release(&app.service, token, id.as_ref(), keys, params).await;
    let header = id.map(|id| [(REQUEST_ID, id.into_header_value())]);
    (header, outcome).into_response()
}

pub async fn release(
    service: &Service,
    token: &Arc<Token>,
    id: Option<&RequestId>,
    keys: Keys,
    params: ReleaseParams,
) -> Result<StatusCode, Failure> {
    let forces = params.force == Some(true);
    let role = if forces { Role::Admin } else { Role::Lock };
    token.allow(role, &keys)?;
    if params.min_hold.is_some_and(|Span(hold)| !hold.is_zero()) {
        return Err(Failure::invalid(
            "`min_hold` can only be 0 on a release, which lifts it; set it when acquiring",
        ));
    }
    let reason = checks::reason(params.reason.as_deref())?;
    if reason.is_some() && !forces {
        return Err(Failure::invalid(
            "`reason` says why a lock is forced; add `force=true`, or drop it",
        ));
    }
    match (params.lease, forces, params.fence) {
        (Some(lease), false, None) => {
            let lift = params.min_hold.is_some();
            service.release(keys, lease, lift).await?;
            Ok(StatusCode::NO_CONTENT)
        }
        (None, true, fence) => {
            let order = Force {
                fence: checks::fence(fence)?,
                by: Some(token.name.as_str().into()),
                reason,
            };
            let mut forcing = Box::pin(force(service.clone(), id.cloned(), keys, order));
            // It starts here, so that it keeps its turn in a batch. It goes on in a task of its own,
            // so that hanging up cannot keep it out of the log.
            if let Some(outcome) = (&mut forcing).now_or_never() {
                return outcome;
            }
            let outcome = tokio::spawn(forcing).await;
            outcome.map_err(|_| Refusal::ShuttingDown(None))?
        }
        (Some(_), true, _) => Err(Failure::invalid(
            "`force` ends other people's leases, and `lease` your own; give one of them",
        )),
        (_, false, Some(_)) => Err(Failure::invalid(
            "`fence` picks the holder to force; add `force=true`",
        )),
        (None, false, None) => Err(Failure::invalid(
            "`lease` is missing; give the one from the grant, or `force=true`",
        )),
    }
}

async fn force(
    service: Service,
    id: Option<RequestId>,
    keys: Keys,
    order: Force,
) -> Result<StatusCode, Failure> {
    if order.fence.is_some() && keys.len() > 1 {
        return Err(Failure::invalid(
            "a `fence` belongs to one key; force the keys one by one",
        ));
    }
    let outcome = match service.force(keys.clone(), order.clone()).await {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(refusal) => Err(Failure::from(refusal)),
    };
    let result = match &outcome {
        Ok(_) => "done",
        Err(Failure(problem)) => problem.code.into(),
    };
    let request_id = id.as_ref().and_then(|id| id.header_value().to_str().ok());
    tracing::warn!(
        token = order.by.as_deref(),
        ?keys,
        fence = order.fence.map(Fence::get),
        reason = order.reason.as_deref(),
        result,
        request_id,
        "force"
    );
    outcome
}
