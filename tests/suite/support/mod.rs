//! Real processes for the tests: latchd, Redis in its three shapes, PostgreSQL, and a proxy that misbehaves.

mod clock;
mod cluster;
mod hiding_proxy;
mod mount;
mod nginx;
mod node;
mod pgbouncer;
pub mod postgres;
mod process;
mod proxy;
mod redis;
mod sentinels;
mod suspend;
pub mod tls;

use std::time::Duration;

use tokio::time::{Instant, sleep};

pub use self::{
    clock::FakeClock,
    cluster::{Cluster, SplitCluster},
    hiding_proxy::HidingProxy,
    mount::with_file_at,
    nginx::Nginx,
    node::{Node, Reply, binary, latchd, logs_in},
    pgbouncer::PgBouncer,
    postgres::Postgres,
    process::{Process, free_port, is_alive, run},
    proxy::{Proxy, Traffic},
    redis::Redis,
    sentinels::Sentinels,
    suspend::Suspend,
};

/// How long a test waits for something that should come soon, on a machine that may be busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const LEASE: &str = "lease-0123456789";

/// Polls until `condition` holds.
#[track_caller]
pub fn until(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let deadline = Instant::now() + PATIENCE;
        while !condition().await {
            assert!(
                Instant::now() < deadline,
                "the condition at {caller} never came true"
            );
            sleep(Duration::from_millis(10)).await;
        }
    }
}

/// `count` ready nodes on one store.
pub async fn nodes<const COUNT: usize>(store: &str) -> [Node; COUNT] {
    let arguments = ["--store", store];
    let started =
        futures_util::future::join_all([(); COUNT].map(|()| Node::start(&arguments))).await;
    started.try_into().ok().unwrap()
}

/// A file of the project.
pub fn project(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Compares `actual` with a committed file. With `REWRITE=1`, it rewrites the file instead.
pub fn assert_matches_file(path: &std::path::Path, actual: &str) {
    if std::env::var_os("REWRITE").is_some() {
        return std::fs::write(path, actual).unwrap();
    }
    let expected = std::fs::read_to_string(path).unwrap();
    let difference = expected
        .lines()
        .zip(actual.lines())
        .enumerate()
        .find(|(_, (old, new))| old != new);
    assert!(
        expected == actual,
        "{} differs at {difference:?}; if that is right, run `make rewrite`",
        path.display()
    );
}
