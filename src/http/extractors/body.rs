//! Reads a body within the limits of size, time and memory.
//!
//! The body limits of axum and tower-http answer in plain text that names no flag, and bound each
//! body but not the sum of those that are arriving.

use axum::{
    BoxError,
    body::{Body, HttpBody},
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::{sync::TryAcquireError, time::timeout};

use crate::{
    api::Code,
    http::{app::App, effort, failure::Failure},
};

/// A body up to this size costs no more than its connection does, so its bytes need no permits.
const SMALL_BODY_BYTES: usize = 16 << 10;

/// Returns once it is its turn to be parsed, which comes sooner if it `may_be_upkeep`.
pub async fn read(body: Body, may_be_upkeep: bool, app: &App) -> Result<Vec<u8>, Failure> {
    if body.is_end_stream() {
        return Ok(Vec::new());
    }
    if body.size_hint().lower() > app.limits.max_body.into() {
        return Err(too_large(app));
    }
    // Boxed, so that the many requests with no body do not carry room for it.
    let reading = Box::pin(timeout(app.limits.body_timeout, collect(body, app)));
    let late = "the body did not arrive within `--body-timeout`; send it sooner";
    let bytes = reading.await.map_err(|_| Failure::invalid(late))??;
    if may_be_upkeep {
        app.upkeep_pace.before(effort::to_parse(&bytes)).await;
    } else {
        app.service.pace(effort::to_parse(&bytes)).await;
    }
    Ok(bytes)
}

async fn collect(body: Body, app: &App) -> Result<Vec<u8>, Failure> {
    let mut permits = vec![app.bodies.try_acquire().map_err(too_many)?];
    let mut body = Limited::new(body, app.limits.max_body as usize);
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| unreadable(&error, app))?;
        let Some(data) = frame.data_ref() else {
            continue;
        };
        if bytes.len() + data.len() > SMALL_BODY_BYTES {
            let permit = app.body_bytes.try_acquire_many(data.len() as u32);
            permits.push(permit.map_err(too_many)?);
        }
        bytes.extend_from_slice(data);
    }
    Ok(bytes)
}

fn unreadable(error: &BoxError, app: &App) -> Failure {
    if error.is::<LengthLimitError>() {
        too_large(app)
    } else {
        Failure::invalid(format!("the body broke off: {error}"))
    }
}

fn too_large(app: &App) -> Failure {
    let most = app.limits.max_body;
    let detail = format!("the body is over the {most} bytes that `--max-body` allows");
    Failure::new(Code::TooLarge, detail)
}

fn too_many(_: TryAcquireError) -> Failure {
    let detail = "too many bodies are arriving at once; try again later";
    Failure::new(Code::LimitReached, detail)
}
