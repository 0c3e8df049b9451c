//! Retries and failover. Every request that comes through here is safe to repeat.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use reqwest::{RequestBuilder, Response};
use tokio::time::{sleep, timeout};

use super::{
    attempt::{self, Attempt, Failure},
    background::Background,
    batcher::Batcher,
    clock::Moment,
    config::Config,
    error::Error,
    node::Node,
    reply::Reply,
};
use crate::{api::Call, lock::Invalid};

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
    nodes: Vec<Batcher>,
    /// The node that answered last.
    current: AtomicUsize,
    created: Moment,
    background: Background,
}

impl Transport {
    pub fn new(config: Config) -> Result<Self, Invalid> {
        Ok(Self {
            nodes: Node::all(&config)?.into_iter().map(Batcher::new).collect(),
            config,
            current: AtomicUsize::new(0),
            created: Moment::now(),
            background: Background::default(),
        })
    }

    /// A transport to the same nodes that shares no connection with this one.
    pub fn reconnected(&self) -> Result<Self, Invalid> {
        Self::new(self.config.clone())
    }

    pub fn background(&self) -> &Background {
        &self.background
    }

    /// All who repeat a call every `period` keep to one beat, so that their calls share a batch.
    pub fn until_next_beat(&self, period: Duration) -> Duration {
        let into_beat = self.created.elapsed().as_nanos() % period.as_nanos().max(1);
        period - Duration::from_nanos_u128(into_beat)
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
        let attempt = |index: usize| attempt::send(request(self.nodes[index].node()));
        self.try_nodes(patience, attempt).await
    }

    /// Like [`Self::send`], but in a batch if others are calling too.
    pub async fn call(&self, patience: Patience, call: Call) -> Result<Reply, Error> {
        let call = Arc::new(call);
        let attempt = |index: usize| self.nodes[index].send(&call);
        self.try_nodes(patience, attempt).await
    }

    /// Like [`Self::send`], but leaves the body of a success unread.
    pub async fn open_stream(
        &self,
        patience: Patience,
        request: impl Fn(&Node) -> RequestBuilder,
    ) -> Result<Response, Error> {
        let attempt = |index: usize| {
            let sending = request(self.nodes[index].node()).send();
            async { attempt::open(sending.await?).await }
        };
        let reply = self.try_nodes(patience, attempt).await?;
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

    async fn try_nodes<Body, Trying: Future<Output = Attempt<Body>>>(
        &self,
        patience: Patience,
        attempt: impl Fn(usize) -> Trying,
    ) -> Result<Reply<Body>, Error> {
        let give_up = Moment::now() + patience.overall;
        let mut repeated = false;
        loop {
            let mut causes = Vec::new();
            let mut code = None;
            let first = self.current.load(Relaxed);
            for index in (first..self.nodes.len()).chain(0..first) {
                let sent = Moment::now();
                let outcome = timeout(patience.each, attempt(index)).await;
                let silence = |_| Err(Failure::unknown_outcome("it did not answer in time"));
                match outcome.unwrap_or_else(silence) {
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
                        let node = self.nodes[index].node();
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
