//! The errors that each route lists in the OpenAPI document, each with a reply as the server words it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use utoipa::{
    IntoResponses,
    openapi::{ContentBuilder, HeaderBuilder, Ref, RefOr, Response, ResponseBuilder},
};

use crate::api::{Code, Problem};

/// The keys of the examples for one key, and for a set.
const KEY: &str = "orders/42";
const KEY_OF_SET: &str = "accounts/1";

/// A status, and what the document says of it.
type Documented = (String, RefOr<Response>);

macro_rules! errors {
    ($($name:ident: $errors:expr;)+) => {$(
        pub struct $name;

        impl IntoResponses for $name {
            fn responses() -> BTreeMap<String, RefOr<Response>> {
                $errors.into()
            }
        }
    )+};
}

errors! {
    CommonErrors: common();
    Unauthorized: [unauthorized()];
    NotReady: [not_ready()];
    Locked: [locked(KEY)];
    SetLocked: [locked(KEY_OF_SET)];
    NotHeld: [not_held(KEY)];
    SetNotHeld: [not_held(KEY_OF_SET)];
}

fn common() -> [Documented; 6] {
    let plain = |code, description, detail| error(code, description, json!({"detail": detail}));
    [
        plain(
            Code::InvalidRequest,
            "`invalid_request`: a bad key, parameter or body",
            "the body is not UTF-8; save it as that",
        ),
        unauthorized(),
        plain(
            Code::Forbidden,
            "`forbidden`: a token without that right, or a foreign web page",
            r#"the token "reports" covers only the prefixes ["reports/"], and not "orders/42"; use one that has this right"#,
        ),
        plain(
            Code::TooLarge,
            "`too_large`: the request is past a limit",
            "the body is over the 1048576 bytes that `--max-body` allows",
        ),
        plain(
            Code::LimitReached,
            "`limit_reached`: the load is past a limit",
            "this node is too far behind with its requests; try again later",
        ),
        plain(
            Code::ShuttingDown,
            "`store_unavailable` or `shutting_down`: the outcome is unknown, so repeat the request",
            "this node is stopping; repeat the request on another",
        ),
    ]
}

fn unauthorized() -> Documented {
    let example =
        json!({"detail": "this server needs a token; send `Authorization: Bearer TOKEN`"});
    error(
        Code::Unauthorized,
        "`unauthorized`: no valid token",
        example,
    )
}

fn not_ready() -> Documented {
    let example = json!({
        "detail": "the store is being joined or is recovering; wait a few seconds",
        "store_id": "5e0c71a9b3d2",
    });
    let description = "Its store is away, recovering or full, or it is stopping";
    error(Code::StoreUnavailable, description, example)
}

fn locked(key: &str) -> Documented {
    let example = json!({
        "detail": format!("{key:?} is taken; try again later, or queue with `wait` and any `ticket` from this reply"),
        "key": key,
        "holders": [{
            "owner": "worker-2", "mode": "exclusive", "fence": 1798872471000123_u64, "ttl_ms": 21500,
            "acquired_at": "2027-01-02T06:47:51.000Z", "renewed_at": "2027-01-02T06:47:51.000Z",
            "expires_at": "2027-01-02T06:48:21.000Z", "limit": null, "weight": 1, "ended": false,
        }],
    });
    let description = "`locked`: taken, others are queued, or `wait` ran out. \
        `lease_mismatch`: that lease holds it in another way. \
        `superseded`, `withdrawn`: it was taken out of the queue";
    error(Code::Locked, description, example)
}

fn not_held(key: &str) -> Documented {
    let ended_at = "2027-01-02T06:48:03.500Z";
    let example = json!({
        "detail": format!(
            r#"that lease on {key:?} was forced by "on-call" at {ended_at} ("the worker hangs"); see who holds the key now"#
        ),
        "key": key, "end": "forced", "ended_at": ended_at, "by": "on-call", "reason": "the worker hangs",
    });
    let description = "`not_held`: that lease, or forced fence, expired, was released or never was";
    error(Code::NotHeld, description, example)
}

/// `example` has the members that do not follow from `code`.
fn error(code: Code, description: &str, mut example: Value) -> Documented {
    let Problem { title, status, .. } = Problem::new(code, "");
    example["title"] = title.into();
    example["status"] = status.into();
    example["code"] = json!(code);
    let content = ContentBuilder::new()
        .schema(Some(Ref::from_schema_name("Problem")))
        .example(Some(example))
        .build();
    let mut response = ResponseBuilder::new()
        .description(description)
        .content("application/problem+json", content);
    if matches!(
        code,
        Code::Locked | Code::LimitReached | Code::StoreUnavailable | Code::ShuttingDown
    ) {
        response = response.header(
            "Retry-After",
            HeaderBuilder::new()
                .description(Some("Seconds to pause first"))
                .build(),
        );
    }
    (status.to_string(), response.into())
}
