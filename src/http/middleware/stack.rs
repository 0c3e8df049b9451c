//! The layers, in order.

use std::{convert::Infallible, sync::Arc};

use axum::{Router, body::Body, http::Request, response::Response};
use tower::{Service, ServiceBuilder};
use tower_http::{
    request_id::{PropagateRequestIdLayer, SetRequestIdLayer},
    trace::TraceLayer,
    validate_request::ValidateRequestHeaderLayer,
};
use tracing::{Level, Span};

use super::{gate::Gate, report, request_id::NewId};
use crate::http::app::App;

/// A name for the long type of a service inside its layers.
pub trait Stack:
    Service<Request<Body>, Response = Response, Error = Infallible, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> Stack for S where
    S: Service<Request<Body>, Response = Response, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// Wraps the router as a whole, since `Router::layer` would box every layer for every request.
/// `crowded` is for the last connections that the server can take.
pub fn stack(router: Router, app: Arc<App>, crowded: bool) -> impl Stack {
    // No span, which would nest the fields of a JSON line. tower-http's own would also log the URL.
    let trace = TraceLayer::new_for_http()
        .make_span_with(|_: &Request<Body>| Span::none())
        .on_request(())
        .on_response(report::log)
        .on_eos(())
        .on_failure(());
    let log = ServiceBuilder::new()
        .map_response(|response: Response<_>| response.map(Body::new))
        .layer(trace)
        .layer(SetRequestIdLayer::x_request_id(NewId))
        .layer(PropagateRequestIdLayer::x_request_id());
    let gate = Gate::new(app.clone(), crowded);

    ServiceBuilder::new()
        .option_layer(tracing::enabled!(Level::DEBUG).then_some(log))
        .layer_fn(move |inner| report::count(inner, app.clone()))
        .layer(ValidateRequestHeaderLayer::custom(gate))
        .service(router)
}
