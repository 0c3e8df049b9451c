//! Counts each reply, and logs it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{http::Request, response::Response};
use futures_util::TryFutureExt;
use tower::{Service, service_fn};
use tracing::{Level, Span};

use super::request_id::REQUEST_ID;
use crate::{
    api::Code,
    http::{app::App, operation::Operation},
};

/// Counts the replies of `inner` by operation and outcome.
pub fn count<B, S>(
    mut inner: S,
    app: Arc<App>,
) -> impl Service<Request<B>, Response = Response, Error = Infallible, Future: Send> + Clone
where
    S: Service<Request<B>, Response = Response, Error = Infallible, Future: Send> + Clone,
{
    service_fn(move |request: Request<B>| {
        let operation = Operation::of(&request, &app.base_path);
        let app = app.clone();
        inner.call(request).map_ok(move |mut response| {
            app.metrics.count(operation, error_code(&response));
            if tracing::enabled!(Level::DEBUG) {
                // For `log`, which sees only the reply.
                response.extensions_mut().insert(operation);
            }
            response
        })
    })
}

/// The line never has the URL, which can hold a lease.
pub fn log(response: &Response, _latency: Duration, _: &Span) {
    let operation: Option<&str> = response.extensions().get::<Operation>().map(Into::into);
    let outcome: &str = error_code(response).map_or("ok", Into::into);
    let id = response.headers().get(REQUEST_ID);
    tracing::debug!(
        operation,
        status = response.status().as_u16(),
        outcome,
        request_id = id.and_then(|id| id.to_str().ok()),
        "request"
    );
}

fn error_code(response: &Response) -> Option<Code> {
    response.extensions().get().copied()
}
