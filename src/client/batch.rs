//! The calls that go to one node in one request, and the answer to each.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use reqwest::{Method, StatusCode, header::CONTENT_TYPE};
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use super::{
    attempt::{self, Attempt, Failure, is_definite},
    node::Node,
    placement,
    reply::not_from_latchd,
};
use crate::api::{Call, CallReply, MAX_CALLS};

/// A batch is full from this size on, which is well within what nodes and proxies take by default.
const FULL_BYTES: usize = 256 << 10;

/// A call, and where its answer goes.
pub struct Queued {
    pub call: Arc<Call>,
    pub answer: oneshot::Sender<Result<Attempt, Declined>>,
}

/// The batch was turned away whole, with this status, and none of it was carried out. The node may
/// be too old for batches, or it or a proxy may have tighter limits.
#[derive(Clone, Copy)]
pub struct Declined(pub StatusCode);

#[derive(Default)]
pub struct Batch {
    calls: Vec<Queued>,
    /// A JSON array that has yet to be closed.
    body: Vec<u8>,
}

impl Batch {
    /// Takes up to `most` calls from the front of `queue`, less those that nobody waits for.
    pub fn take(queue: &mut VecDeque<Queued>, most: usize) -> Self {
        let mut batch = Self::default();
        while batch.calls.len() < most.min(MAX_CALLS)
            && batch.body.len() < FULL_BYTES
            && let Some(queued) = queue.pop_front()
        {
            if !queued.answer.is_closed() {
                batch.push(queued);
            }
        }
        batch
    }

    fn push(&mut self, queued: Queued) {
        self.body
            .push(if self.calls.is_empty() { b'[' } else { b',' });
        serde_json::to_writer(&mut self.body, &*queued.call).expect("calls always encode");
        self.calls.push(queued);
    }

    /// Answers every call. It hangs up once nobody waits for an answer.
    pub async fn send(self, node: Arc<Node>) {
        let Self { mut calls, body } = self;
        let lone = match &calls[..] {
            [] => return,
            [only] => Some(placement::request(&node, &only.call)),
            _ => None,
        };
        let count = calls.len();
        let exchange = async {
            match lone {
                Some(request) => Ok(vec![attempt::send(request).await]),
                None => post(&node, body, count).await,
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = exchange => outcome,
            () = abandoned(&mut calls) => return,
        };
        match outcome {
            Ok(attempts) => {
                for (queued, attempt) in calls.into_iter().zip(attempts) {
                    queued.answer.send(Ok(attempt)).ok();
                }
            }
            Err(declined) => {
                for queued in calls {
                    queued.answer.send(Err(declined)).ok();
                }
            }
        }
    }
}

async fn abandoned(calls: &mut [Queued]) {
    for queued in calls {
        queued.answer.closed().await;
    }
}

async fn post(node: &Node, mut body: Vec<u8>, count: usize) -> Result<Vec<Attempt>, Declined> {
    body.push(b']');
    let request = node.request(Method::POST, "/batch");
    let request = request.header(CONTENT_TYPE, "application/json").body(body);
    let whole = match request.send().await {
        Ok(response) if response.status().is_client_error() => {
            return Err(Declined(response.status()));
        }
        Ok(response) => attempt::read(response).await,
        Err(error) => Err(error.into()),
    };
    let parts = whole.and_then(|(status, body)| {
        let parts = split(&body).filter(|parts| parts.len() == count);
        parts.ok_or_else(|| Failure::unknown_outcome(not_from_latchd(status)))
    });
    Ok(parts.unwrap_or_else(|failure| vec![Err(failure); count]))
}

fn split(whole: &Bytes) -> Option<Vec<Attempt>> {
    let replies: Vec<CallReply<&RawValue>> =
        serde_json::from_str(str::from_utf8(whole).ok()?).ok()?;
    let part = |reply: CallReply<&RawValue>| {
        let status = StatusCode::from_u16(reply.status).ok()?;
        let body = reply.body.map_or("", RawValue::get).as_bytes();
        Some(if is_definite(status) {
            Ok((status, whole.slice_ref(body)))
        } else {
            Err(Failure::from_reply(status, body))
        })
    };
    replies.into_iter().map(part).collect()
}
