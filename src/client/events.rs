//! Following events, from one node after another.

use std::time::Duration;

use bytes::BytesMut;
use reqwest::{Method, Response};
use tokio::time::{sleep, timeout};

use super::{
    Client, Error,
    transport::{Patience, Reply},
};
use crate::api::{EventParams, LockEvent, LockState};

/// A node sends a comment every 15 s, so a stream that is quiet for this long is dead.
const SILENCE: Duration = Duration::from_secs(35);

/// One server-sent event.
#[derive(Debug, Clone)]
pub struct Event {
    /// `acquired`, `released`, `expired`, `forced`, `state`, `lagged`, `store_down` or `store_up`.
    pub name: String,
    /// Its data.
    pub data: serde_json::Value,
}

impl Event {
    /// The data of the first four.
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
    client: Client,
    params: EventParams,
    response: Response,
    unread: BytesMut,
}

impl Client {
    /// Follows a key, a prefix or everything. No event after this returns is missed in silence.
    pub async fn watch(&self, params: EventParams) -> Result<Events, Error> {
        let response = self.open_stream(&params, Patience::default()).await?;
        Ok(Events {
            client: self.clone(),
            params,
            response,
            unread: BytesMut::new(),
        })
    }

    async fn open_stream(
        &self,
        params: &EventParams,
        patience: Patience,
    ) -> Result<Response, Error> {
        let query = |request: reqwest::RequestBuilder| request.query(params);
        let keep = |response| std::future::ready(Ok(response));
        let Reply {
            status,
            body,
            sent,
            repeated,
        } = self
            .transport
            .exchange(Method::GET, "/events", patience, query, keep)
            .await?;
        if status.is_success() {
            return Ok(body);
        }
        let refusal = Reply {
            status,
            body: body.bytes().await.unwrap_or_default(),
            sent,
            repeated,
        };
        Err(refusal.check().expect_err("the status is not a success"))
    }
}

impl Events {
    /// The next event. It fails only if the service refuses the stream.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            while let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                if let Some(event) = parse(&self.unread.split_to(end + 2)) {
                    return Ok(event);
                }
            }
            if let Ok(Ok(Some(chunk))) = timeout(SILENCE, self.response.chunk()).await {
                self.unread.extend_from_slice(&chunk);
                continue;
            }
            sleep(Duration::from_millis(100)).await;
            let patience = Patience {
                overall: Duration::MAX,
                ..Patience::default()
            };
            self.response = self.client.open_stream(&self.params, patience).await?;
            self.unread.clear();
            return Ok(Event {
                name: "lagged".into(),
                data: serde_json::json!({}),
            });
        }
    }
}

fn parse(frame: &[u8]) -> Option<Event> {
    let field = |name| {
        str::from_utf8(frame)
            .ok()?
            .lines()
            .find_map(|line| line.strip_prefix(name))
    };
    Some(Event {
        name: field("event: ")?.into(),
        data: serde_json::from_str(field("data: ")?).ok()?,
    })
}
