//! Which partition has a key, and how to reach it.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use futures_util::future::{join_all, try_join_all};

use super::{
    answer::{Answer, KeyState, Refusal, Success},
    lane::Lane,
    node::Node,
    partition::{Call, Handle, Moment},
    request::{Operation, Request, RequestId},
    setup::Setup,
};
use crate::lock::{Key, Keys, NodeId};

/// The running partitions of one node. They stop when this is dropped.
pub struct Partitions {
    node: Arc<Node>,
    handles: Vec<Handle>,
    next_request: AtomicU64,
}

/// The keys of a request that fall in one partition.
#[derive(Clone)]
pub struct Part {
    partition: usize,
    pub keys: Keys,
}

impl Partitions {
    pub fn start(setup: Setup) -> Self {
        let Setup {
            backends,
            mut identity,
            limits,
            journal,
            mut inherited,
        } = setup;
        // An embedded store has only ever one node, which answers for all that it holds.
        if !backends[0].capabilities.shared {
            identity.id = NodeId::default();
        }
        let count = backends.len();
        inherited.resize_with(count, Default::default);
        let node = Arc::new(Node::new(identity, limits, journal, count));
        let start =
            |(number, (backend, saved))| Handle::start(node.clone(), number, count, backend, saved);
        let handles = backends
            .into_iter()
            .zip(inherited)
            .enumerate()
            .map(start)
            .collect();
        Self {
            node,
            handles,
            next_request: AtomicU64::new(0),
        }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn handles(&self) -> &[Handle] {
        &self.handles
    }

    /// Whether other nodes use the store too.
    pub fn are_shared(&self) -> bool {
        self.handles[0].capabilities().shared
    }

    /// Whether one commit can cover all of `keys`.
    pub fn are_together(&self, keys: &[Key]) -> bool {
        let first = self.partition_of(&keys[0]);
        keys[1..].iter().all(|key| self.partition_of(key) == first)
    }

    /// The keys by their partition, each part in the order of `keys`.
    pub fn split(&self, keys: Keys) -> Vec<Part> {
        let empty = |partition| Part {
            partition,
            keys: Keys::new(),
        };
        let mut parts: Vec<Part> = (0..self.handles.len()).map(empty).collect();
        for key in keys {
            parts[self.partition_of(&key)].keys.push(key);
        }
        parts.retain(|part| !part.keys.is_empty());
        parts
    }

    pub fn next_id(&self) -> RequestId {
        self.next_request.fetch_add(1, Relaxed)
    }

    pub fn call(&self, part: Part, operation: Operation) -> Call<'_> {
        self.call_as(self.next_id(), part, operation)
    }

    /// For `keys` that are together. With no `lane`, it is the one that suits the request.
    pub fn call_in(&self, lane: Option<Lane>, keys: Keys, operation: Operation) -> Call<'_> {
        let partition = self.partition_of(&keys[0]);
        let mut request = Request::new(self.next_id(), keys, operation, self.node.now());
        request.lane = lane.unwrap_or(request.lane);
        self.handles[partition].call(request)
    }

    /// The parts of a set share one `id`, so that it has the same place in every partition.
    pub fn call_as(&self, id: RequestId, part: Part, operation: Operation) -> Call<'_> {
        self.handles[part.partition].call(Request::new(id, part.keys, operation, self.node.now()))
    }

    /// Sends an operation to every part.
    pub async fn call_each(
        &self,
        parts: &[Part],
        operation: Operation,
    ) -> Result<Vec<Success>, Refusal> {
        all_of(self.answers_of(parts, operation).await)
    }

    pub async fn answers_of(&self, parts: &[Part], operation: Operation) -> Vec<Answer> {
        let call = |part: &Part| self.call(part.clone(), operation.clone());
        join_all(parts.iter().map(call).collect::<Vec<_>>()).await
    }

    /// The state of `key`, confirmed by the store.
    pub async fn inspect(&self, key: Key) -> Result<KeyState, Refusal> {
        self.inspect_in(self.partition_of(&key), key).await
    }

    /// Reads a key that nobody needs to have used, for what that shows of the store: that it is open, and its time.
    pub async fn read_any_key(&self, partition: usize) -> Result<KeyState, Refusal> {
        self.inspect_in(partition, "latchd".parse().expect("this is a key"))
            .await
    }

    /// The time in a partition's store, once that is open.
    pub async fn moment(&self, partition: usize) -> Result<Moment, Refusal> {
        if let Some(moment) = self.handles[partition].moment().await {
            return Ok(moment);
        }
        let state = self.read_any_key(partition).await?;
        Ok(Moment::new(state.now, state.ahead_of_wall))
    }

    /// Makes a commit on every partition.
    pub async fn commit_everywhere(&self) -> Result<(), Refusal> {
        let reads = (0..self.handles.len()).map(|partition| self.read_any_key(partition));
        try_join_all(reads).await.map(drop)
    }

    async fn inspect_in(&self, partition: usize, key: Key) -> Result<KeyState, Refusal> {
        let part = Part {
            partition,
            keys: [key].into(),
        };
        Ok(self
            .call(
                part,
                Operation::Inspect {
                    with_waiters: false,
                },
            )
            .await?
            .into_state())
    }

    /// Part of the stored format: every node must send a key to the same partition.
    pub fn partition_of(&self, key: &Key) -> usize {
        match self.handles.len() {
            1 => 0,
            count => crc32fast::hash(key.as_bytes()) as usize % count,
        }
    }
}

/// Every success, or else a refusal. An unknown outcome outranks any other.
pub fn all_of(mut answers: Vec<Answer>) -> Result<Vec<Success>, Refusal> {
    answers.sort_by_key(|answer| !matches!(answer, Err(Refusal::Unavailable(..))));
    answers.into_iter().collect()
}
