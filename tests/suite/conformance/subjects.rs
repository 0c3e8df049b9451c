//! Each kind of store, and what can happen to it between two commits.

use clap::Parser;
use latchd::store::{Backend, Location, StoreOptions};
use tempfile::TempDir;

use crate::support::{Cluster, FakeClock, PgBouncer, Postgres, Redis};

#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    /// A copy is made.
    Save,
    /// That copy is put back, on a server that goes on running.
    RollBack,
    /// Everything is deleted.
    Flush,
    /// The server starts again, with all that it had.
    Restart,
    /// An embedded store is closed and opened.
    Reopen,
    StepClockBack,
}

pub trait Subject {
    /// One partition. An embedded store is a new one each time.
    async fn open(&mut self) -> Backend;
    /// They come in this order, from the second on.
    fn events(&self) -> &'static [Event];
    async fn undergo(&mut self, event: Event, backend: &mut Backend);
    /// Such a store carries no notices.
    fn is_pooled(&self) -> bool {
        false
    }
}

const ON_A_SERVER: [Event; 5] = [
    Event::Flush,
    Event::Save,
    Event::RollBack,
    Event::Restart,
    Event::StepClockBack,
];

/// The first partition, with every flag at its default.
pub async fn open(url: &str) -> Backend {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        options: StoreOptions,
    }
    let location: Location = url.parse().unwrap();
    let options = Flags::parse_from(["latchd"]).options;
    location.open(&options).await.unwrap().swap_remove(0)
}

pub struct Memory;

impl Subject for Memory {
    async fn open(&mut self) -> Backend {
        open("memory").await
    }

    fn events(&self) -> &'static [Event] {
        &[]
    }

    async fn undergo(&mut self, _: Event, _: &mut Backend) {}
}

pub struct File(pub TempDir);

impl Subject for File {
    async fn open(&mut self) -> Backend {
        self.0 = TempDir::new().unwrap();
        open(&format!("file:{}", self.0.path().display())).await
    }

    fn events(&self) -> &'static [Event] {
        &[Event::Reopen]
    }

    async fn undergo(&mut self, _: Event, backend: &mut Backend) {
        // The folder is free only once the old store is gone.
        *backend = open("memory").await;
        *backend = open(&format!("file:{}", self.0.path().display())).await;
    }
}

/// A server's clock, and how many seconds it is behind.
pub struct SlowClock(pub FakeClock, pub u32);

impl SlowClock {
    fn step_back(&mut self) {
        self.1 += 5;
        self.0.step_to(&format!("-{}", self.1));
    }
}

impl Subject for (Redis, SlowClock) {
    async fn open(&mut self) -> Backend {
        open(&self.0.url()).await
    }

    fn events(&self) -> &'static [Event] {
        &ON_A_SERVER
    }

    async fn undergo(&mut self, event: Event, _: &mut Backend) {
        let (redis, clock) = self;
        match event {
            Event::StepClockBack => clock.step_back(),
            Event::Restart => {
                redis.exec("SAVE").await;
                redis.restart().await;
            }
            _ => change_hashes(redis, "latchd:{0}", event).await,
        }
    }
}

/// The first partition is on the first shard.
impl Subject for Cluster {
    async fn open(&mut self) -> Backend {
        open(&self.url()).await
    }

    fn events(&self) -> &'static [Event] {
        &ON_A_SERVER[..3]
    }

    async fn undergo(&mut self, event: Event, _: &mut Backend) {
        change_hashes(&self.servers[0], "latchd:{18}", event).await;
    }
}

async fn change_hashes(redis: &Redis, hash: &str, event: Event) {
    for live in [hash.to_string(), format!("{hash}:history")] {
        let saved = format!("{live}:saved");
        let (from, to) = match event {
            Event::Save => (&live, &saved),
            _ => (&saved, &live),
        };
        redis.exec(&format!("DEL {to}")).await;
        if event != Event::Flush {
            redis.exec(&format!("COPY {from} {to}")).await;
        }
    }
}

impl Subject for (Postgres, SlowClock) {
    async fn open(&mut self) -> Backend {
        open(&self.0.url()).await
    }

    fn events(&self) -> &'static [Event] {
        &ON_A_SERVER
    }

    async fn undergo(&mut self, event: Event, _: &mut Backend) {
        let (postgres, clock) = self;
        match event {
            Event::StepClockBack => clock.step_back(),
            Event::Restart => postgres.restart().await,
            _ => change_tables(postgres, event).await,
        }
    }
}

impl Subject for (Postgres, PgBouncer) {
    async fn open(&mut self) -> Backend {
        open(&self.1.url()).await
    }

    fn events(&self) -> &'static [Event] {
        &ON_A_SERVER[..3]
    }

    async fn undergo(&mut self, event: Event, _: &mut Backend) {
        change_tables(&self.0, event).await;
    }

    fn is_pooled(&self) -> bool {
        true
    }
}

async fn change_tables(postgres: &Postgres, event: Event) {
    for table in ["records", "history"] {
        let script = match event {
            Event::Save => format!(
                "DROP TABLE IF EXISTS {table}; CREATE TABLE {table} AS TABLE latchd.{table}"
            ),
            Event::RollBack => {
                format!("TRUNCATE latchd.{table}; INSERT INTO latchd.{table} TABLE {table}")
            }
            _ => format!("TRUNCATE latchd.{table}"),
        };
        postgres.sql(&script).await;
    }
}
