//! Holds every store to the contract, by comparing it with the model on seeded random commits.

mod commits;
mod race;
mod redis_history;
mod subjects;
mod trial;

use tempfile::TempDir;

use self::{
    race::commits_are_serial,
    subjects::{File, Memory, SlowClock},
    trial::compare_with_the_model,
};
use crate::support::{Cluster, FakeClock, PgBouncer, Redis, postgres::Prepared};

#[tokio::test]
async fn memory() {
    compare_with_the_model(Memory).await;
}

#[tokio::test]
async fn file() {
    compare_with_the_model(File(TempDir::new().unwrap())).await;
}

#[tokio::test]
async fn redis() {
    let clock = FakeClock::new();
    let redis = Redis::on_clock(&clock).await;
    commits_are_serial(&redis.url()).await;
    compare_with_the_model((redis, SlowClock(clock, 0))).await;
}

#[tokio::test]
async fn redis_cluster() {
    let cluster = Cluster::start().await;
    commits_are_serial(&cluster.url()).await;
    compare_with_the_model(cluster).await;
}

/// The database's own default, under which a commit would read from before its turn.
const SNAPSHOTS: &str = "default_transaction_isolation = 'repeatable read'";

#[tokio::test]
async fn postgres() {
    let (prepared, clock) = (Prepared::new().await, FakeClock::new());
    prepared.configure(SNAPSHOTS);
    let server = prepared.on_clock(&clock).start().await;
    commits_are_serial(&server.url()).await;
    compare_with_the_model((server, SlowClock(clock, 0))).await;
}

#[tokio::test]
async fn postgres_behind_pgbouncer() {
    let prepared = Prepared::new().await;
    prepared.configure(SNAPSHOTS);
    let server = prepared.start().await;
    let pooler = PgBouncer::before(&server).await;
    commits_are_serial(&pooler.url()).await;
    compare_with_the_model((server, pooler)).await;
}
