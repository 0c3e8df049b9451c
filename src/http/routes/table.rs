//! Builds the API's routes and the OpenAPI document together, from the handlers.

use std::sync::Arc;

use axum::Router;
use utoipa::{
    OpenApi,
    openapi::{
        self, Server,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{acquire, batch, events, history, inspect, list, probes, release, renew, whoami};
use crate::{
    api::{LockEvent, Problem},
    http::app::App,
};

const TOKEN_HINT: &str = "Paste a secret: the value of the server's `--token`, or a `secret` from its `--auth-file`. \
    A server that was started with neither needs none. `GET /whoami` shows what it may do.";

#[derive(OpenApi)]
#[openapi(
    info(
        title = "latchd",
        description = "A fair, fenced, distributed lock service. `POST /locks/{key}` takes a lock, and `DELETE` gives it back.\n\n\
            The examples work as they stand, from the top down: they name one `lease`, which you take, renew and release. \
            In your own code, leave `lease` out of a take, or make up a new one each time.\n\n\
            Every parameter can go in the query, or in a JSON or form body. Durations carry a unit: `500ms`, `1.5s`, `2m`."
    ),
    components(schemas(Problem, LockEvent)),
    security((), ("token" = [])),
    tags(
        (name = "locks", description = "One key: exclusive, shared or a semaphore"),
        (name = "sets", description = "Many keys under one lease"),
        (name = "batches", description = "Many calls in one request"),
        (name = "events", description = "Changes as they happen, and afterwards"),
        (name = "operations", description = "Health, metrics and tokens"),
    ),
)]
struct Preamble;

fn routes_and_document() -> (Router<Arc<App>>, openapi::OpenApi) {
    // A key can hold slashes, which axum writes as `{*key}` and OpenAPI as plain `{key}`.
    let (schemas, paths, one_key) = routes!(
        acquire::acquire_lock,
        renew::renew_lock,
        release::release_lock,
        inspect::inspect_lock
    );
    let (_, with_one_key) = OpenApiRouter::<Arc<App>>::with_openapi(Preamble::openapi())
        .routes((schemas, paths, Default::default()))
        .split_for_parts();
    let (router, mut document) = OpenApiRouter::with_openapi(with_one_key)
        .route("/locks/{*key}", one_key)
        .routes(routes!(
            acquire::acquire_set,
            renew::renew_set,
            release::release_set,
            list::list_locks
        ))
        .routes(routes!(batch::run_batch))
        .routes(routes!(events::watch_events))
        .routes(routes!(history::read_history))
        .routes(routes!(probes::check_health))
        .routes(routes!(probes::check_readiness))
        .routes(routes!(probes::read_metrics))
        .routes(routes!(whoami::identify_token))
        .split_for_parts();
    let mut bearer = Http::new(HttpAuthScheme::Bearer);
    bearer.description = Some(TOKEN_HINT.into());
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(bearer));
    document.info.license = None;
    (router, document)
}

/// The OpenAPI document, as `/openapi.json` serves it.
pub fn document() -> String {
    document_under("")
}

/// The same, for a server with a base path.
pub fn document_under(base_path: &str) -> String {
    let (_, mut document) = routes_and_document();
    if !base_path.is_empty() {
        document.servers = Some(vec![Server::new(base_path)]);
    }
    let json = document.to_pretty_json();
    json.expect("the document always encodes") + "\n"
}

pub fn api() -> Router<Arc<App>> {
    let (routes, _) = routes_and_document();
    routes
}
