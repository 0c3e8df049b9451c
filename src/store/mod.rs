//! Where records are kept: compare-and-swap of opaque bytes, and a clock. No lock logic.

mod awake;
mod commit;
mod file;
mod memory;
mod redis;
mod table;

use std::{path::PathBuf, str::FromStr, sync::Arc};

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

pub use self::redis::{RedisOptions, RedisUrl};
pub use commit::{Change, Commit, Header, Notice, Phase, Receipt, Stored, Write};
pub use table::Table;

use crate::lock::Key;

/// The version of everything that is stored, on disk and in Redis. Any other is refused untouched.
pub const FORMAT_VERSION: u32 = 1;

/// One partition: a set of records that can be changed together.
pub trait Store: Send + Sync + 'static {
    /// Makes the changes whose compare holds, durably, and reports the others.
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

/// A store, as the service gets it.
pub struct Partition {
    /// The records.
    pub store: Arc<dyn Store>,
    /// What the commits of every node announce. `None` if no other node can use this store.
    pub notices: Option<mpsc::UnboundedReceiver<Notice>>,
}

/// Part of a scan.
#[derive(Debug, Default)]
pub struct Page {
    /// The records found. There may be none even though more follow.
    pub records: Vec<(Key, Stored)>,
    /// Where to go on, unless the scan is complete.
    pub cursor: Option<String>,
}

/// Why a store gave no receipt.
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
    /// Nothing happened, as there is no room for new grants.
    #[error(
        "the store is out of memory, so it takes no new locks; free some, or raise `maxmemory`"
    )]
    Full,
    /// The cursor did not come from this store.
    #[error("the cursor is not one that this service gave out")]
    BadCursor,
}

/// The value of `--store`.
#[derive(Clone)]
pub enum Location {
    /// In this process only.
    Memory,
    /// In a folder, for one node.
    File(PathBuf),
    /// In Redis, for any number of nodes.
    Redis(RedisUrl),
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (scheme, rest) = text.split_once(':').unwrap_or((text, ""));
        match scheme.to_ascii_lowercase().as_str() {
            "memory" if rest.is_empty() => Ok(Self::Memory),
            "file" => match rest.strip_prefix("//").unwrap_or(rest) {
                "" => default_folder().map(Self::File),
                // No shell expands a `~` that follows `file:`.
                folder => match (folder.strip_prefix("~/"), dirs::home_dir()) {
                    (Some(below), Some(home)) => Ok(Self::File(home.join(below))),
                    _ => Ok(Self::File(folder.into())),
                },
            },
            scheme if scheme.starts_with("redis") => text.parse().map(Self::Redis),
            _ => Err(
                "a store is `file:DIR`, `memory`, `redis://HOST:PORT`, `rediss://HOST:PORT`, \
                      `redis+cluster://HOST:PORT,…` or `redis+sentinel://HOST:PORT,…/NAME`"
                    .into(),
            ),
        }
    }
}

/// Shows no password.
impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Memory => f.write_str("memory"),
            Self::File(folder) => write!(f, "file:{}", folder.display()),
            Self::Redis(url) => url.fmt(f),
        }
    }
}

impl Location {
    /// Opens the store's partitions. A Redis that is merely down is not an error.
    pub async fn open(&self, redis: &RedisOptions) -> Result<Vec<Partition>, String> {
        let embedded = |store| {
            Ok(vec![Partition {
                store,
                notices: None,
            }])
        };
        match self {
            Self::Memory => embedded(Arc::new(memory::MemoryStore::new())),
            Self::File(folder) => embedded(Arc::new(file::FileStore::open(folder)?)),
            Self::Redis(url) => self::redis::open(url, redis).await,
        }
    }
}

fn default_folder() -> Result<PathBuf, String> {
    let state = dirs::state_dir().or_else(dirs::data_local_dir);
    Ok(state
        .ok_or("this user has no home folder; name a folder with `--store file:DIR`")?
        .join("latchd"))
}

/// A random id for a store or an epoch: never 0, and small enough for Lua to keep exact.
fn random_id() -> u64 {
    rand::random_range(1..1 << 48)
}

/// The clock of the embedded stores.
fn wall_clock() -> crate::lock::Micros {
    crate::lock::micros(std::time::UNIX_EPOCH.elapsed().unwrap_or_default())
}
