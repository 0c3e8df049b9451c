//! What a node says to its store, what it hears back, and what every store promises.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use crate::lock::{Key, NodeId, Record, Stamp, StoreTime, Unreadable};

/// The version of everything that is stored. Any other is refused untouched.
pub const FORMAT_VERSION: u32 = 1;

/// One partition: a [`Header`], and records that can be changed together.
///
/// A store keeps these promises. [`Model`](super::Model) spells them out, and
/// `tests/suite/conformance` holds every store to them.
///
/// 1. **Commits are atomic and serial.** Each one gives the receipt, the records and the notice
///    that the model would, at the time that the receipt shows.
/// 2. **A receipt follows the write.** By then the write is as durable as this store can make it.
/// 3. **No loss is silent.** Records are lost only together with the header that counted them, and a
///    store that may have lost some begins a new epoch before it takes another change.
/// 4. **Nothing is sent twice, or to another server, unseen.** A broken connection fails a commit,
///    and its [`StoreError`] says whether that commit may still run.
/// 5. **Notices are hints.** They come in the order of their commits, and any can be missed.
pub trait Store: Send + Sync + 'static {
    /// Makes the changes whose compare holds, and reports the others.
    ///
    /// Several commits can be in flight, but never two of one node on the same key.
    fn commit(&self, commit: Commit) -> BoxFuture<'_, Result<Receipt, StoreError>>;

    /// Up to `limit` records whose key starts with `prefix`, from `cursor` on (at first, empty).
    ///
    /// A record that is there throughout a scan is returned at least once.
    fn scan(
        &self,
        prefix: String,
        cursor: String,
        limit: usize,
    ) -> BoxFuture<'_, Result<Page, StoreError>>;
}

/// What a store can do. What can change while it runs is in each [`Receipt`].
#[derive(Debug, Clone, Copy)]
pub struct Capabilities {
    /// Other nodes can use it too, and it can lose records while this node runs.
    pub shared: bool,
}

/// One partition of a store, as the service gets it.
pub struct Backend {
    /// The records.
    pub store: Arc<dyn Store>,
    /// What it can do.
    pub capabilities: Capabilities,
    /// What the commits of every node announce.
    pub notices: mpsc::UnboundedReceiver<Notice>,
}

impl Backend {
    /// A store inside this process, which has nobody to send notices to.
    pub(super) fn embedded(store: impl Store) -> Self {
        Self {
            store: Arc::new(store),
            capabilities: Capabilities { shared: false },
            notices: mpsc::unbounded_channel().1,
        }
    }
}

/// Tells a store from others. The default stands for none yet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct StoreId(pub u64);

/// A stretch of time in which no record was lost. Each is random. The default stands for none yet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Epoch(pub u64);

/// A record as the store keeps it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Stored {
    /// The stamp of its last write: its version, and the source of its newest fences.
    pub stamp: Stamp,
    /// The store's time at that write: the start of its newest terms.
    pub at: StoreTime,
    /// The encoded record.
    pub body: Arc<[u8]>,
}

impl Stored {
    /// The record within.
    pub fn decode(&self) -> Result<Record, Unreadable> {
        Record::decode(&self.body, self.stamp, self.at)
    }
}

/// A batch of changes, with the beliefs that they rest on. If one is false, nothing is changed.
#[derive(Debug, Clone, Default)]
pub struct Commit {
    /// The sender.
    pub node: NodeId,
    /// The store's id as the sender knows it. A store that has lost its own takes it back.
    pub store_id: StoreId,
    /// The epoch that the sender knows.
    pub epoch: Epoch,
    /// End that epoch: the store's clock has stepped.
    pub restart: bool,
    /// The highest stamp that the sender has seen.
    pub seen: Stamp,
    /// The earliest time at which the commit may run.
    pub not_before: StoreTime,
    /// The time from which it may no longer run.
    pub not_after: StoreTime,
    /// How it stands to the grace.
    pub phase: Phase,
    /// The most grants in one record: how many stamps to set aside for fences.
    pub grants: u32,
    /// The sender has event streams open.
    pub watching: bool,
    /// `notes` holds the events, as it must while any node is watching.
    pub with_events: bool,
    /// How long a reservation lasts.
    pub reserve_for: Duration,
    /// The changes, each on another key. With none, this is a probe of the store's state.
    pub changes: Vec<Change>,
    /// What to tell every node if the commit is applied. Empty for nothing.
    pub notes: Vec<u8>,
}

impl Commit {
    /// Whether any change is more than a compare.
    pub fn writes(&self) -> bool {
        self.changes
            .iter()
            .any(|change| change.write != Write::Nothing)
    }
}

/// How a commit stands to the grace that opens an epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    /// Refused during the grace.
    #[default]
    Normal,
    /// Only puts back and renews what the node knows, so it is welcome during the grace.
    Recovery,
    /// The same, and more write-backs follow, so the grace should go on.
    LongRecovery,
}

/// One compare-and-swap.
#[derive(Debug, Clone)]
pub struct Change {
    /// Whose record.
    pub key: Key,
    /// The stamp that the record must have, or `None` if it must be absent.
    pub expected: Option<Stamp>,
    /// What to do then.
    pub write: Write,
    /// Changes with the same number win or lose together.
    pub group: u32,
    /// On a loss, keep the record's next write for this node, which keeps losing to nearer ones.
    pub reserve: bool,
}

/// What to do with a record whose compare holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Write {
    /// Nothing: the compare alone confirms a read or a refusal.
    Nothing,
    /// Replace it.
    Put(Arc<[u8]>),
    /// Remove it.
    Delete,
}

/// The answer to a commit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Receipt {
    /// The partition's state after it.
    pub header: Header,
    /// The store's time.
    pub now: StoreTime,
    /// The stamp of the writes, or `None` if the commit was refused for a false belief.
    pub stamp: Option<Stamp>,
    /// The changes whose compare failed.
    pub lost: Vec<LostCompare>,
    /// Some node has event streams open.
    pub watched: bool,
    /// This store carries no notices at present, so nodes have to poll.
    pub without_notices: bool,
    /// It has no room for new grants. The text tells the operator what to do.
    pub full: Option<&'static str>,
}

/// The state of a partition as a whole.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Header {
    /// Tells this store from others.
    pub store_id: StoreId,
    /// Changes whenever records may have been lost.
    pub epoch: Epoch,
    /// The epoch whose records this one began with.
    pub previous_epoch: Epoch,
    /// The last stamp among those records.
    pub survived: Stamp,
    /// The highest stamp given out.
    pub last_stamp: Stamp,
    /// When the epoch's grace ends.
    pub grace_until: StoreTime,
}

/// A change that was not made.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LostCompare {
    /// Its position in the commit.
    pub change: usize,
    /// The record that is there.
    pub current: Option<Stored>,
    /// Until when that record's next write is kept for another node.
    pub reserved_until: Option<StoreTime>,
}

/// The `notes` of an applied commit, as every node gets them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    /// The commit's epoch.
    pub epoch: Epoch,
    /// Its stamp.
    pub stamp: Stamp,
    /// Its time.
    pub at: StoreTime,
    /// The group of each change that lost its compare. Their notes are void.
    pub lost_groups: Vec<u32>,
    /// The notes.
    pub notes: Vec<u8>,
}

/// Part of a scan.
#[derive(Debug, Default)]
pub struct Page {
    /// The records found. There may be none even though more follow.
    pub records: Vec<(Key, Stored)>,
    /// Where to go on, unless the scan is complete.
    pub cursor: Option<String>,
}

/// Why a store gave no receipt. Each text names the cause and the fix.
#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    /// Nothing happened, so the same requests can be tried again.
    #[error("{0}")]
    Unreached(String),
    /// The commit may have been made, or may still be until its `not_after`.
    #[error("{0}")]
    Unknown(String),
    /// Nothing happened, and nothing will until an operator steps in.
    #[error("{0}")]
    Unusable(String),
    /// Nothing happened, as there is no room for new grants. A commit with none still works.
    #[error("{0}")]
    Full(&'static str),
    /// The cursor did not come from this store.
    #[error("the cursor is not one that this service gave out")]
    BadCursor,
}
