//! Following events, from one node after another.

use std::{sync::Arc, time::Duration};

use bytes::BytesMut;
use reqwest::{Method, Response};
use tokio::time::{sleep, timeout};

use super::{
    error::Error,
    node::Node,
    transport::{Patience, Transport},
};
use crate::api::{EventParams, LockEvent, LockState};

/// A node sends a comment every 15 s, so a stream that is quiet for this long is dead.
const SILENCE: Duration = Duration::from_secs(35);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

/// One server-sent event.
#[derive(Debug, Clone)]
pub struct Event {
    /// `acquired`, `released`, `expired`, `forced`, `state`, `lagged`, `store_down` or `store_up`.
    pub name: String,
    /// Its data.
    pub data: serde_json::Value,
}

impl Event {
    /// The data of `acquired`, `released`, `expired` or `forced`.
    pub fn change(&self) -> Option<LockEvent> {
        serde_json::from_value(self.data.clone()).ok()
    }

    /// The data of `state`.
    pub fn state(&self) -> Option<LockState> {
        serde_json::from_value(self.data.clone()).ok()
    }
}

/// A stream of events that reconnects by itself, and then says `lagged`.
pub struct Events {
    transport: Arc<Transport>,
    params: EventParams,
    response: Response,
    unread: BytesMut,
}

impl Events {
    pub(super) async fn open(
        transport: &Arc<Transport>,
        params: EventParams,
        patience: Patience,
    ) -> Result<Self, Error> {
        Ok(Self {
            response: connect(transport, &params, patience).await?,
            transport: transport.clone(),
            params,
            unread: BytesMut::new(),
        })
    }

    /// The next event. It fails only if the service refuses the stream.
    pub async fn next(&mut self) -> Result<Event, Error> {
        if let Some(event) = self.next_on_this_connection().await {
            return Ok(event);
        }
        sleep(RECONNECT_PAUSE).await;
        let patience = Patience {
            overall: Duration::MAX,
            ..Patience::default()
        };
        self.response = connect(&self.transport, &self.params, patience).await?;
        self.unread.clear();
        Ok(Event {
            name: "lagged".into(),
            data: serde_json::json!({}),
        })
    }

    /// `None` once the connection has ended, failed or fallen silent.
    async fn next_on_this_connection(&mut self) -> Option<Event> {
        loop {
            while let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                if let Some(event) = parse(&self.unread.split_to(end + 2)) {
                    return Some(event);
                }
            }
            let read = timeout(SILENCE, self.response.chunk()).await.ok()?;
            let chunk = read.ok().flatten()?;
            self.unread.extend_from_slice(&chunk);
        }
    }
}

async fn connect(
    transport: &Transport,
    params: &EventParams,
    patience: Patience,
) -> Result<Response, Error> {
    let request = |node: &Node| node.request(Method::GET, "/events").query(params);
    transport.open_stream(patience, request).await
}

/// `None` for a comment.
fn parse(frame: &[u8]) -> Option<Event> {
    let frame = str::from_utf8(frame).ok()?;
    let field = |name| frame.lines().find_map(|line| line.strip_prefix(name));
    Some(Event {
        name: field("event: ")?.into(),
        data: serde_json::from_str(field("data: ")?).ok()?,
    })
}
