//! What every request passes through on its way to the router, and back: guards, a count and a log line.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    http::{HeaderValue, Method, Request, StatusCode},
    response::{IntoResponse, Response},
};
use futures_util::{
    FutureExt,
    future::{Either, ready},
};
use hyper::body::Incoming;
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use tower_http::request_id::{MakeRequestId, PropagateRequestId, RequestId, SetRequestId};
use tower_service::Service as _;

use super::{App, problem::Failure};
use crate::{api::Code, service::Service};

type Labels = [(&'static str, &'static str); 2];

pub struct RequestMetrics {
    registry: Registry,
    requests: Family<Labels, Counter>,
    pub degraded_grants: Counter,
}

impl RequestMetrics {
    pub fn new(service: &Service) -> Self {
        let (mut registry, requests, degraded_grants) =
            (Registry::with_prefix("latchd"), Family::default(), Counter::default());
        registry.register("requests", "Requests answered, by operation and outcome", requests.clone());
        registry.register(
            "degraded_grants",
            "Grants under `fail_open`, which excluded nobody",
            degraded_grants.clone(),
        );
        service.register_metrics(&mut registry);
        Self { registry, requests, degraded_grants }
    }

    pub fn encode(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string takes any text");
        text
    }
}

/// Request ids that count up from a random start.
#[derive(Clone)]
struct Counted(Arc<AtomicU64>);

impl MakeRequestId for Counted {
    fn make_request_id<B>(&mut self, _: &Request<B>) -> Option<RequestId> {
        Some(HeaderValue::from(self.0.fetch_add(1, Relaxed)).into())
    }
}

#[derive(Clone)]
pub struct Front {
    app: Arc<App>,
    router: SetRequestId<PropagateRequestId<Router>, Counted>,
}

impl Front {
    pub fn new(app: Arc<App>) -> Self {
        let ids = Counted(Arc::new(fastrand::u64(1 << 48..1 << 49).into()));
        Self { router: SetRequestId::x_request_id(PropagateRequestId::x_request_id(app.router()), ids), app }
    }

    /// `crowded` if the connection is one of the last that the server can take. Those are for
    /// holders, so they carry nothing that could stay for long.
    pub fn answer(
        &self,
        request: Request<Incoming>,
        crowded: bool,
    ) -> impl Future<Output = Result<Response, Infallible>> + use<> {
        let operation = operation(&request);
        let admitted = self.app.access.refuse_foreign_pages(&request).and_then(|()| match operation {
            "acquire" | "events" if crowded => Err(Failure::new(
                Code::LimitReached,
                "this node has as many connections as `--max-connections` or `ulimit -n` allows; try again later",
            )),
            _ => Ok(()),
        });
        let response = match admitted {
            Ok(()) => Either::Left(self.router.clone().call(request)),
            Err(failure) => Either::Right(ready(Ok(failure.into_response()))),
        };
        let app = self.app.clone();
        response.map(move |response| response.map(|response| app.finish(operation, response)))
    }
}

impl App {
    fn finish(&self, operation: &'static str, mut response: Response) -> Response {
        // Swagger UI's own answer for a file that it lacks has no body.
        if response.status() == StatusCode::NOT_FOUND && response.extensions().get::<Code>().is_none() {
            response = Failure::new(Code::NotFound, "no such file; Swagger UI is at `/docs`").into_response();
        }
        let outcome = response.extensions().get::<Code>().map_or("ok", Into::into);
        self.metrics.requests.get_or_create(&[("operation", operation), ("outcome", outcome)]).inc();
        // Never the URL, which can hold a lease.
        let request_id = || response.headers().get("x-request-id").and_then(|id| id.to_str().ok());
        tracing::debug!(
            operation,
            status = response.status().as_u16(),
            outcome,
            request_id = request_id(),
            "request"
        );
        response
    }
}

fn operation<B>(request: &Request<B>) -> &'static str {
    let path = request.uri().path();
    let locks = path == "/locks" || path.starts_with("/locks/");
    match *request.method() {
        Method::POST if locks => "acquire",
        Method::PATCH if locks => "renew",
        Method::DELETE if locks => "release",
        Method::GET if path == "/locks" => "list",
        Method::GET if locks => "inspect",
        Method::GET if path == "/events" => "events",
        _ => "other",
    }
}
