//! Server-sent events.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::header,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, interval_at};

use super::{input::Input, openapi::CommonErrors, problem::Failure, tokens::Role, view};
use crate::{
    api::{self, Code, EventParams},
    service::{Topic, Update},
};

/// Often enough that proxies leave a quiet stream open.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// Follow events
///
/// From every node: `acquired`, `released`, `expired` and `forced`, with a `LockEvent` as data.
/// From this node: `store_down` and `store_up`. A stream for one `key` opens with `state`, a
/// `LockState`. A stream that may have missed events gets `lagged`, and then `state` again.
#[utoipa::path(
    get, path = "/events", tag = "events", params(EventParams),
    responses(
        (status = 200, description = "A stream that ends only when the node stops", body = String,
            content_type = "text/event-stream",
            example = "event: acquired\ndata: {\"key\":\"orders/42\",\"fence\":1798872471000123,\"owner\":\"worker-1\"}\n\n"),
        CommonErrors,
    ),
)]
pub async fn watch_events(input: Input) -> Result<Response, Failure> {
    let topic = match input.params()? {
        EventParams {
            key: Some(_),
            prefix: Some(_),
        } => {
            return Err(Failure::invalid(
                "a stream follows a `key` or a `prefix`; give only one",
            ));
        }
        EventParams { key: Some(key), .. } => {
            input.caller.allow(Role::Read, std::slice::from_ref(&key))?;
            Topic::Key(key)
        }
        EventParams { prefix, .. } => {
            Topic::Prefixes(input.caller.visible(&prefix.unwrap_or_default()))
        }
    };
    if input.app.service.watchers() >= input.app.limits.max_streams {
        let detail =
            "this node has as many event streams as `--max-streams` allows; try again later";
        return Err(Failure::new(Code::LimitReached, detail));
    }
    let (caller, app) = (input.caller.clone(), input.into_app());
    let watch = app.service.watch(topic).await;
    let heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    let frames = futures_util::stream::unfold(
        (watch, heartbeat, caller),
        async |(mut watch, mut heartbeat, caller)| {
            let frames = tokio::select! {
                biased;
                _ = heartbeat.tick() => Bytes::from_static(b": keep-alive\n\n"),
                updates = watch.next() => updates?.iter().map(render).collect::<Vec<_>>().concat().into(),
            };
            (!caller.is_revoked())
                .then_some((Ok::<_, Infallible>(frames), (watch, heartbeat, caller)))
        },
    );
    // The last header keeps nginx from holding events back.
    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        (header::CACHE_CONTROL, "no-store"),
        (header::HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    Ok((headers, Body::from_stream(frames)).into_response())
}

fn render(update: &Update) -> Bytes {
    match update {
        Update::Lock(lock) => {
            let (key, event) = (&lock.key, &lock.event);
            let data = || api::LockEvent {
                key: key.clone(),
                fence: event.fence.get(),
                owner: event.owner.clone(),
            };
            lock.rendered
                .get_or_init(|| frame(event.kind.name(), &data()))
                .clone()
        }
        Update::State(state) => frame("state", &view::state(state)),
        Update::Lagged => frame("lagged", &json!({})),
        Update::StoreDown(cause) => frame("store_down", &json!({ "detail": cause })),
        Update::StoreUp => frame("store_up", &json!({})),
    }
}

/// JSON escapes line ends, so no owner can forge an event.
fn frame(name: &str, data: &impl Serialize) -> Bytes {
    format!(
        "event: {name}\ndata: {}\n\n",
        serde_json::to_string(data).expect("events always encode")
    )
    .into()
}
