//! What every request passes through on its way to its handler, and back: guards, a count and a log line.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::Body,
    http::{HeaderName, HeaderValue, Method, Request},
    response::{IntoResponse, Response},
};
use hyper::body::Incoming;
use tower_service::Service as _;
use tracing::Level;

use super::{App, input::Input, locks, problem::Failure};
use crate::api::Code;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

pub struct Front {
    app: Arc<App>,
    router: Router,
}

/// What a request is for, as metrics and logs name it.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Operation {
    Acquire,
    Renew,
    Release,
    Inspect,
    List,
    Events,
    Other,
}

impl Front {
    pub fn new(app: Arc<App>) -> Self {
        Self {
            router: app.router(),
            app,
        }
    }

    /// `crowded` if the connection is one of the last that the server can take. Those are for
    /// holders, so they carry nothing that could stay for long.
    pub async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        crowded: bool,
    ) -> Result<Response, Infallible> {
        let (operation, given_id) = (
            Operation::of(&request),
            request.headers().get(REQUEST_ID).cloned(),
        );
        let mut response = match self.app.access.refuse_foreign_pages(&request) {
            Err(failure) => failure.into_response(),
            Ok(()) if crowded && matches!(operation, Operation::Acquire | Operation::Events) => {
                let detail = "this node has as many connections as `--max-connections` or `ulimit -n` allows; try again later";
                Failure::new(Code::LimitReached, detail).into_response()
            }
            Ok(()) => self
                .route(operation, request.map(Body::new))
                .await
                .into_response(),
        };

        let code = response.extensions().get::<Code>().copied();
        self.app.metrics.count(operation, code);
        if let Some(id) = given_id.or_else(|| tracing::enabled!(Level::DEBUG).then(new_request_id))
        {
            let id = response
                .headers_mut()
                .entry(REQUEST_ID)
                .or_insert(id)
                .clone();
            let (operation, outcome): (&str, &str) =
                (operation.into(), code.map_or("ok", Into::into));
            // Never the URL, which can hold a lease.
            tracing::debug!(
                operation,
                status = response.status().as_u16(),
                outcome,
                request_id = id.to_str().ok(),
                "request"
            );
        }
        Ok(response)
    }

    async fn route(
        &self,
        operation: Operation,
        request: Request<Body>,
    ) -> Result<Response, Failure> {
        // The router would pick the same two handlers, at a tenth of the cost of the whole request.
        let one_key = request.uri().path().len() > "/locks/".len();
        match operation {
            Operation::Acquire if one_key => {
                locks::acquire_lock(Input::read(request, &self.app).await?).await
            }
            Operation::Release if one_key => {
                locks::release_lock(Input::read(request, &self.app).await?).await
            }
            _ => {
                let Ok(response) = Box::pin(self.router.clone().call(request)).await;
                Ok(response)
            }
        }
    }
}

/// For a request that is logged and brought no id of its own.
pub fn new_request_id() -> HeaderValue {
    format!("{:016x}", rand::random::<u64>())
        .try_into()
        .expect("digits fit in a header")
}

impl Operation {
    fn of<B>(request: &Request<B>) -> Self {
        let path = request.uri().path();
        let locks = path == "/locks" || path.starts_with("/locks/");
        match *request.method() {
            Method::POST if locks => Self::Acquire,
            Method::PATCH if locks => Self::Renew,
            Method::DELETE if locks => Self::Release,
            Method::GET if path == "/locks" => Self::List,
            Method::GET if locks => Self::Inspect,
            Method::GET if path == "/events" => Self::Events,
            _ => Self::Other,
        }
    }
}
