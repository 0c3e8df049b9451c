//! Server-sent events.
//!
//! axum's `Sse` is not used: it cannot take bytes that are already encoded, so every stream would
//! encode every event again, which makes delivery about a tenth slower.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes},
    extract::State,
    http::{HeaderName, header},
    response::{IntoResponse, Response},
};
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, interval_at, sleep};
use utoipa::IntoParams;

use super::{errors::CommonErrors, topic::topic};
use crate::{
    api::{self, Span},
    http::{
        app::App,
        extractors::{Caller, Params},
        failure::Failure,
        view,
    },
    lock::Key,
    service::{LockEvent, Update, Watch},
};

/// Often enough that proxies leave a quiet stream open.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Without this header, nginx holds events back.
const NGINX_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");

/// [`api::EventParams`], and an end. The client has no use for one, since it opens an ended stream again.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct StreamParams {
    /// Follow one key. The stream then opens with its `state`.
    #[param(value_type = Option<String>, example = "orders/42")]
    key: Option<Key>,
    /// In place of `key`: follow the keys that start with this. With neither, all keys.
    prefix: Option<String>,
    /// End the stream after this long, for a tool that shows only whole replies. The default is never.
    #[param(value_type = Option<String>, example = "3s")]
    duration: Option<Span>,
}

/// Follow events
///
/// From every node: `acquired`, `released`, `expired` and `forced`, with a `LockEvent` as data.
/// From this node: `store_down` and `store_up`. A stream for one `key` opens with `state`, a
/// `LockState`. A stream that may have missed events gets `lagged`, and then `state` again.
#[utoipa::path(
    get, path = "/events", tag = "events", params(StreamParams),
    responses(
        (status = 200, description = "A stream that ends after `duration`, or when the node stops", body = String,
            content_type = "text/event-stream",
            example = "event: acquired\ndata: {\"key\":\"orders/42\",\"fence\":1798872471000123,\"owner\":\"worker-1\",\"at\":\"2027-01-02T06:47:51.000Z\"}\n\n"),
        CommonErrors,
    ),
)]
pub async fn watch_events(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    Params(params): Params<StreamParams>,
) -> Result<Response, Failure> {
    let topic = topic(params.key, params.prefix, &token)?;
    let watch = app.service.watch(topic, token.account, token.quota).await?;
    let end = sleep(params.duration.map_or(Duration::MAX, |Span(length)| length));
    let chunks = chunks(watch).take_until(token.revoked()).take_until(end);
    let body = Body::from_stream(chunks.map(Ok::<_, Infallible>));
    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        (header::CACHE_CONTROL, "no-store"),
        (NGINX_BUFFERING, "no"),
    ];
    Ok((headers, body).into_response())
}

/// Each chunk is a comment, or some events.
fn chunks(watch: Watch) -> impl Stream<Item = Bytes> {
    let keep_alive = interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    stream::unfold((watch, keep_alive), async |(mut watch, mut keep_alive)| {
        let chunk = tokio::select! {
            biased;
            _ = keep_alive.tick() => Bytes::from_static(b": keep-alive\n\n"),
            updates = watch.next() => encode_all(&updates?),
        };
        Some((chunk, (watch, keep_alive)))
    })
}

fn encode_all(updates: &[Update]) -> Bytes {
    if let [update] = updates {
        return encode(update);
    }
    let events: Vec<Bytes> = updates.iter().map(encode).collect();
    events.concat().into()
}

fn encode(update: &Update) -> Bytes {
    match update {
        Update::Lock(lock) => lock.rendered.get_or_init(|| lock_event(lock)).clone(),
        Update::State(state) => event("state", &view::state(state)),
        Update::Lagged => event("lagged", &json!({})),
        Update::StoreDown(cause) => event("store_down", &json!({ "detail": cause })),
        Update::StoreUp => event("store_up", &json!({})),
    }
}

fn lock_event(lock: &LockEvent) -> Bytes {
    let data = api::LockEvent {
        key: lock.key.clone(),
        fence: lock.event.fence.get(),
        owner: lock.event.owner.clone(),
        at: Some(view::wall_timestamp(lock.at)),
    };
    event(lock.event.kind.name(), &data)
}

/// JSON escapes line ends, so no owner can forge an event.
fn event(name: &str, data: &impl Serialize) -> Bytes {
    let json = serde_json::to_string(data).expect("events always encode");
    format!("event: {name}\ndata: {json}\n\n").into()
}
