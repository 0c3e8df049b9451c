//! The calls in the body of a batch.

use std::sync::Arc;

use axum::extract::{FromRequest, Request};
use serde_json::value::RawValue;

use super::{body, params::distinct};
use crate::{
    api::{Call, Code, MAX_CALLS, Op, Target},
    http::{
        app::App,
        failure::Failure,
        raw_params::{RawParams, body_text},
    },
};

const EXAMPLE: &str = r#"{"op":"acquire","key":"orders/42"}"#;

/// Each call, or what is wrong with it.
pub struct Calls(pub Vec<Result<Call, Failure>>);

impl FromRequest<Arc<App>> for Calls {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Failure> {
        let (parts, body) = request.into_parts();
        let body = body::read(body, true, app).await?;
        if parts.uri.query().is_some_and(|query| !query.is_empty()) {
            return Err(Failure::invalid(
                "a batch takes no query; put the parameters in each call",
            ));
        }
        let calls: Vec<&RawValue> = serde_json::from_str(body_text(&body)?).map_err(|error| {
            // serde's own message would quote the body, which can hold a lease.
            let (line, column) = (error.line(), error.column());
            Failure::invalid(format!(
                "the body must be a JSON array of calls, such as [{EXAMPLE}]; see line {line}, column {column}"
            ))
        })?;
        let count = calls.len();
        if count > MAX_CALLS {
            let detail = format!("the batch has {count} calls, and can have {MAX_CALLS}; split it");
            return Err(Failure::new(Code::TooLarge, detail));
        }
        let max_keys = app.service.limits().max_keys;
        let parsed = calls.into_iter().map(|call| parse(call.get(), max_keys));
        Ok(Self(parsed.collect()))
    }
}

fn parse(json: &str, max_keys: usize) -> Result<Call, Failure> {
    if !json.starts_with('{') {
        return Err(Failure::invalid(format!(
            "a call is a JSON object, such as {EXAMPLE}"
        )));
    }
    let mut raw = RawParams::from_json(json)?;
    let target = match (raw.take("key"), raw.has("keys")) {
        (Some(key), false) => Target::Key(key.parse()?),
        (None, true) => Target::Keys(distinct(raw.take_keys()?, max_keys)?),
        _ => return Err(Failure::invalid("a call has either `key` or `keys`")),
    };
    let name = raw.take("op").unwrap_or_default();
    let is = |op: &str| name.trim().eq_ignore_ascii_case(op);
    let op = if is("acquire") {
        Op::Acquire(raw.parse()?)
    } else if is("renew") {
        Op::Renew(raw.parse()?)
    } else if is("release") {
        Op::Release(raw.parse()?)
    } else {
        return Err(Failure::invalid(
            "a call's `op` is `acquire`, `renew` or `release`",
        ));
    };
    Ok(Call { op, target })
}
