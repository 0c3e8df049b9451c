//! The errors that each route lists in the OpenAPI document.

use std::collections::BTreeMap;

use utoipa::{
    IntoResponses,
    openapi::{ContentBuilder, HeaderBuilder, Ref, RefOr, Response, ResponseBuilder},
};

use crate::api::{Code, Problem};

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
    Locked => "`locked`: taken, others are queued, or `wait` ran out. `lease_mismatch`: that lease holds it in another way. `superseded`, `withdrawn`: it was taken out of the queue",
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
