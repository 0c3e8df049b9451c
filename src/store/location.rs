//! Which store to use, and how to open it.

use std::{path::PathBuf, str::FromStr};

use super::{
    contract::Backend,
    file::FileStore,
    memory::MemoryStore,
    postgres::{self, PostgresOptions, PostgresUrl},
    redis::{self, RedisOptions, RedisUrl},
};

/// The value of `--store`.
#[derive(Clone)]
pub enum Location {
    /// In this process only.
    Memory,
    /// In a folder, for one node.
    File(PathBuf),
    /// In Redis, for any number of nodes.
    Redis(RedisUrl),
    /// In PostgreSQL, for any number of nodes.
    Postgres(PostgresUrl),
}

/// The flags for each kind of store.
#[derive(Debug, Clone, clap::Args)]
pub struct StoreOptions {
    #[command(flatten)]
    redis: RedisOptions,
    #[command(flatten)]
    postgres: PostgresOptions,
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
            "postgres" | "postgresql" => text.parse().map(Self::Postgres),
            _ => Err(
                "a store is `file:DIR`, `memory`, `postgres://USER@HOST/DATABASE`, `redis://HOST:PORT`, \
                 `rediss://HOST:PORT`, `redis+cluster://HOST:PORT,…` or `redis+sentinel://HOST:PORT,…/NAME`"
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
            Self::Postgres(url) => url.fmt(f),
        }
    }
}

impl Location {
    /// Opens the store's partitions. A shared store that is merely down is not an error.
    pub async fn open(&self, options: &StoreOptions) -> Result<Vec<Backend>, String> {
        match self {
            Self::Memory => Ok(vec![Backend::embedded(MemoryStore::new())]),
            Self::File(folder) => Ok(vec![Backend::embedded(FileStore::open(folder)?)]),
            Self::Redis(url) => redis::open(url, &options.redis).await,
            Self::Postgres(url) => Ok(vec![postgres::open(url, &options.postgres).await?]),
        }
    }

    /// Tells the locks in a shared store from all others, with no password in it.
    pub fn full_name(&self, options: &StoreOptions) -> String {
        match self {
            Self::Postgres(_) => format!("{self} {}", options.postgres.postgres_schema),
            Self::Redis(_) => format!("{self} {}", options.redis.redis_prefix.trim()),
            Self::Memory | Self::File(_) => self.to_string(),
        }
    }
}

fn default_folder() -> Result<PathBuf, String> {
    let state = dirs::state_dir().or_else(dirs::data_local_dir);
    Ok(state
        .ok_or("this user has no home folder; name a folder with `--store file:DIR`")?
        .join("latchd"))
}
