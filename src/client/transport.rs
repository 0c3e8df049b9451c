//! Retries and failover. Every request that comes through here is safe to repeat.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use reqwest::{RequestBuilder, Response, StatusCode, header::CONTENT_TYPE};
use tokio::time::{sleep, timeout};

use super::{
    clock::Moment,
    config::Config,
    error::Error,
    node::{Node, cause},
    reply::{Reply, not_from_latchd},
};
use crate::{
    api::{Code, Problem},
    lock::Invalid,
};

/// The pause after every node has failed once.
const ROUND_PAUSE: Duration = Duration::from_millis(100);

/// How long to keep trying.
#[derive(Clone, Copy)]
pub struct Patience {
    /// For one try.
    pub each: Duration,
    /// After this long no new round starts. Every node gets at least one try.
    pub overall: Duration,
}

impl Default for Patience {
    /// A node answers within 3 s, and the store recovers in as long.
    fn default() -> Self {
        Self {
            each: Duration::from_millis(3500),
            overall: Duration::from_secs(3),
        }
    }
}

pub struct Transport {
    config: Config,
    nodes: Vec<Node>,
    /// The node that answered last.
    current: AtomicUsize,
}

impl Transport {
    pub fn new(config: Config) -> Result<Self, Invalid> {
        Ok(Self {
            nodes: Node::all(&config)?,
            config,
            current: AtomicUsize::new(0),
        })
    }

    /// A transport to the same nodes that shares no connection with this one.
    pub fn reconnected(&self) -> Result<Self, Invalid> {
        Self::new(self.config.clone())
    }

    /// Starts the next request at another node.
    pub fn skip_node(&self) {
        let next = (self.current.load(Relaxed) + 1) % self.nodes.len();
        self.current.store(next, Relaxed);
    }

    /// Tries the nodes in turn until one gives a definite answer, and reads all of it.
    pub async fn send(
        &self,
        patience: Patience,
        request: impl Fn(&Node) -> RequestBuilder,
    ) -> Result<Reply, Error> {
        self.try_nodes(patience, request, Response::bytes).await
    }

    /// Like [`Self::send`], but leaves the body of a success unread.
    pub async fn open_stream(
        &self,
        patience: Patience,
        request: impl Fn(&Node) -> RequestBuilder,
    ) -> Result<Response, Error> {
        let leave_unread = |response| std::future::ready(Ok(response));
        let reply = self.try_nodes(patience, request, leave_unread).await?;
        if reply.status.is_success() {
            return Ok(reply.body);
        }
        let read = Reply {
            status: reply.status,
            body: reply.body.bytes().await.unwrap_or_default(),
            sent: reply.sent,
            repeated: reply.repeated,
        };
        Err(read.refusal())
    }

    async fn try_nodes<Body, Reading: Future<Output = reqwest::Result<Body>>>(
        &self,
        patience: Patience,
        request: impl Fn(&Node) -> RequestBuilder,
        read: impl Fn(Response) -> Reading,
    ) -> Result<Reply<Body>, Error> {
        let give_up = Moment::now() + patience.overall;
        let mut repeated = false;
        loop {
            let mut causes = Vec::new();
            let mut code = None;
            let first = self.current.load(Relaxed);
            for index in (first..self.nodes.len()).chain(0..first) {
                let node = &self.nodes[index];
                let sent = Moment::now();
                let attempt = timeout(patience.each, try_once(request(node), &read));
                match attempt.await.unwrap_or_else(|_| Err(Failure::silence())) {
                    Ok((status, body)) => {
                        self.current.store(index, Relaxed);
                        return Ok(Reply {
                            status,
                            body,
                            sent,
                            repeated,
                        });
                    }
                    Err(failure) => {
                        repeated |= failure.maybe_carried_out;
                        code = failure.code.or(code);
                        causes.push(format!("{node}: {}", failure.cause));
                    }
                }
            }
            if give_up.remaining() <= ROUND_PAUSE {
                let cause = causes.join("; ");
                return Err(Error::Unavailable { cause, code });
            }
            sleep(ROUND_PAUSE.min(patience.each)).await;
        }
    }
}

async fn try_once<Body, Reading: Future<Output = reqwest::Result<Body>>>(
    request: RequestBuilder,
    read: impl Fn(Response) -> Reading,
) -> Result<(StatusCode, Body), Failure> {
    let response = request.send().await?;
    let status = response.status();
    if is_definite(&response) {
        return Ok((status, read(response).await?));
    }
    Err(match response.json::<Problem>().await {
        Ok(problem) => problem.into(),
        Err(_) => Failure::unknown_outcome(not_from_latchd(status)),
    })
}

/// Whether another node, or another try, would say the same.
fn is_definite(response: &Response) -> bool {
    let status = response.status();
    if status.is_success() {
        return true;
    }
    let content_type = response.headers().get(CONTENT_TYPE);
    let from_latchd = content_type.is_some_and(|kind| kind == "application/problem+json");
    from_latchd && status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS
}

/// A try that brought no definite answer.
struct Failure {
    cause: String,
    code: Option<Code>,
    maybe_carried_out: bool,
}

impl Failure {
    fn unknown_outcome(cause: String) -> Self {
        Self {
            cause,
            code: None,
            maybe_carried_out: true,
        }
    }

    fn silence() -> Self {
        Self::unknown_outcome("it did not answer in time".into())
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self {
            cause: problem.detail,
            code: Some(problem.code),
            maybe_carried_out: problem.code != Code::LimitReached,
        }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self {
            cause: cause(&error),
            code: None,
            maybe_carried_out: !error.is_connect(),
        }
    }
}
