//! Server-sent events.

use std::{convert::Infallible, slice, sync::Arc, time::Duration};

use axum::{
    extract::State,
    http::{HeaderName, header},
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use serde_json::json;

use super::errors::CommonErrors;
use crate::{
    api::{self, Code, EventParams},
    http::{
        app::App,
        extractors::{Caller, Params},
        failure::Failure,
        tokens::{Role, Token},
        view,
    },
    service::{LockEvent, Topic, Update, Watch},
};

/// Often enough that proxies leave a quiet stream open.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Without this header, nginx holds events back.
const NGINX_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");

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
pub async fn watch_events(
    State(app): State<Arc<App>>,
    Caller(token): Caller,
    Params(params): Params<EventParams>,
) -> Result<Response, Failure> {
    let topic = topic(params, &token)?;
    if app.service.watchers() >= app.limits.max_streams {
        let detail =
            "this node has as many event streams as `--max-streams` allows; try again later";
        return Err(Failure::new(Code::LimitReached, detail));
    }
    let events = updates(app.service.watch(topic).await)
        .take_until(token.revoked())
        .map(|update| Ok::<_, Infallible>(event(&update)));
    let keep_alive = KeepAlive::new().interval(KEEP_ALIVE).text("keep-alive");
    let headers = [(header::CACHE_CONTROL, "no-store"), (NGINX_BUFFERING, "no")];
    Ok((headers, Sse::new(events).keep_alive(keep_alive)).into_response())
}

fn topic(params: EventParams, token: &Token) -> Result<Topic, Failure> {
    match (params.key, params.prefix) {
        (Some(_), Some(_)) => Err(Failure::invalid(
            "a stream follows a `key` or a `prefix`; give only one",
        )),
        (Some(key), None) => {
            token.allow(Role::Read, slice::from_ref(&key))?;
            Ok(Topic::Key(key))
        }
        (None, prefix) => Ok(Topic::Prefixes(token.visible(&prefix.unwrap_or_default()))),
    }
}

fn updates(watch: Watch) -> impl Stream<Item = Update> {
    let batches = stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch)));
    batches.flat_map(stream::iter)
}

fn event(update: &Update) -> Event {
    let named = |name| Event::default().event(name);
    match update {
        Update::Lock(lock) => named(lock.event.kind.name()).data(lock_json(lock)),
        Update::State(state) => named("state").data(to_json(&view::state(state))),
        Update::Lagged => named("lagged").data("{}"),
        Update::StoreDown(cause) => named("store_down").data(to_json(&json!({ "detail": cause }))),
        Update::StoreUp => named("store_up").data("{}"),
    }
}

/// Encoded once, however many streams it goes to.
fn lock_json(lock: &LockEvent) -> &str {
    let json = lock.rendered.get_or_init(|| {
        let data = api::LockEvent {
            key: lock.key.clone(),
            fence: lock.event.fence.get(),
            owner: lock.event.owner.clone(),
        };
        to_json(&data).into()
    });
    str::from_utf8(json).expect("JSON is UTF-8")
}

fn to_json(data: &impl Serialize) -> String {
    serde_json::to_string(data).expect("events always encode")
}
