//! Builds the router and the OpenAPI document together, from the handlers.

use std::{collections::BTreeMap, sync::Arc};

use axum::Router;
use utoipa::{
    IntoParams, IntoResponses, OpenApi,
    openapi::{
        self, ContentBuilder, HeaderBuilder, Ref, RefOr, Response, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{App, events, locks, probes, reads, sets};
use crate::api::{Code, LockEvent, Problem};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "latchd",
        description = "A fair, fenced, distributed lock service. `POST /locks/{key}` takes a lock, and `DELETE` gives it back.\n\n\
            Every parameter can go in the query, or in a JSON or form body. Durations carry a unit: `500ms`, `1.5s`, `2m`."
    ),
    components(schemas(Problem, LockEvent)),
    security((), ("token" = [])),
    tags(
        (name = "locks", description = "One key: exclusive, shared or a semaphore"),
        (name = "sets", description = "Many keys under one lease"),
        (name = "events", description = "Changes as they happen"),
        (name = "operations", description = "Health and metrics"),
    ),
)]
struct Frame;

fn parts() -> (Router<Arc<App>>, openapi::OpenApi) {
    // A key can hold slashes, which axum writes as `{*key}` and OpenAPI as plain `{key}`.
    let (schemas, paths, one_key) = routes!(
        locks::acquire_lock,
        locks::renew_lock,
        locks::release_lock,
        reads::inspect_lock
    );
    let (_, with_one_key) = OpenApiRouter::<Arc<App>>::with_openapi(Frame::openapi())
        .routes((schemas, paths, Default::default()))
        .split_for_parts();
    let (router, mut document) = OpenApiRouter::with_openapi(with_one_key)
        .route("/locks/{*key}", one_key)
        .routes(routes!(
            sets::acquire_set,
            sets::renew_set,
            sets::release_set,
            reads::list_locks
        ))
        .routes(routes!(events::watch_events))
        .routes(routes!(probes::check_health))
        .routes(routes!(probes::check_readiness))
        .routes(routes!(probes::read_metrics))
        .split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", bearer);
    document.info.license = None;
    (router, document)
}

/// The OpenAPI document, as `/openapi.json` serves it.
pub fn document() -> String {
    parts()
        .1
        .to_pretty_json()
        .expect("the document always encodes")
        + "\n"
}

pub fn routes() -> Router<Arc<App>> {
    parts().0
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(
    dead_code,
    reason = "it only documents the path, which `Input::key` reads"
)]
pub struct KeyPath {
    /// The lock's name: 1 to 512 bytes of UTF-8, slashes included, with no control characters.
    #[param(example = "orders/42", min_length = 1, max_length = 512)]
    key: String,
}

macro_rules! errors {
    ($name:ident: $($code:ident => $description:literal,)+) => {
        pub struct $name;

        impl IntoResponses for $name {
            fn responses() -> BTreeMap<String, RefOr<Response>> {
                [$(error(Code::$code, $description)),+].into()
            }
        }
    };
}

errors! { CommonErrors:
    InvalidRequest => "`invalid_request`: a bad key, parameter or body",
    Unauthorized => "`unauthorized`: no valid token",
    Forbidden => "`forbidden`: a token without that right, or a foreign web page",
    TooLarge => "`too_large`: the request is past a limit",
    LimitReached => "`limit_reached`: the load is past a limit",
    StoreUnavailable => "`store_unavailable` or `shutting_down`: the outcome is unknown, so repeat the request",
}
errors! { AcquireErrors:
    Locked => "`locked`: taken, others are queued, or `wait` ran out. `lease_mismatch`: that lease holds it in another way",
}
errors! { NotHeld:
    NotHeld => "`not_held`: that lease, or forced fence, expired, was released or never was",
}

fn error(code: Code, description: &str) -> (String, RefOr<Response>) {
    let cause = description
        .split_once(": ")
        .map_or(description, |(_, cause)| cause);
    let example = serde_json::to_value(Problem::new(code, cause)).ok();
    let content = ContentBuilder::new()
        .schema(Some(Ref::from_schema_name("Problem")))
        .example(example)
        .build();
    let mut response = ResponseBuilder::new()
        .description(description)
        .content("application/problem+json", content);
    if matches!(
        code,
        Code::Locked | Code::LimitReached | Code::StoreUnavailable
    ) {
        response = response.header(
            "Retry-After",
            HeaderBuilder::new()
                .description(Some("Seconds to pause first"))
                .build(),
        );
    }
    (code.status().as_str().into(), response.into())
}
