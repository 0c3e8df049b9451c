//! What each format version stored must open whole, for good. The samples are in `tests/formats`.
//!
//! `make samples` writes those of the present version, which is for a version that is not released yet.

use std::{fs, path::Path};

use latchd::store::FORMAT_VERSION;
use tempfile::{NamedTempFile, TempDir};

use crate::support::{
    FakeClock, LEASE, Node, Redis, latchd, logs_in, postgres::Prepared, project, run, until,
    with_file_at,
};

/// Soon after the samples were written, so that their leases are live.
pub fn clock_of_the_samples() -> FakeClock {
    let clock = FakeClock::new();
    clock.step_to("@2027-01-04 00:00:00");
    clock
}

pub async fn assert_whole(node: &Node) {
    let mut keys = node.list("").await.concat();
    keys.sort();
    assert_eq!(keys, ["cron", "orders/42", "pool"]);
    assert_eq!(
        node.get("pool").await.body["holders"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    for key in keys {
        node.post(&format!("{key}?mode=shared")).await.is(409);
    }
    assert_eq!(
        node.patch(&format!("orders/42?lease={LEASE}"))
            .await
            .is(200)
            .text("owner"),
        "订单"
    );
}

async fn node_on(store: &str, clock: &FakeClock) -> Node {
    let mut command = latchd(&["serve", "--store", store]);
    clock.install(&mut command);
    let node = Node::launch(&mut command).await;
    node.ready().await;
    node
}

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(from).unwrap().flatten() {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

/// A node with the leases of the samples, a day before their clock and in a boot of its own.
async fn filled_node(store: &str, clock: &FakeClock) -> Node {
    let boot_id = NamedTempFile::new().unwrap();
    fs::write(&boot_id, uuid::Uuid::from_u128(1).to_string()).unwrap();
    let mut command = with_file_at(boot_id.path(), "/proc/sys/kernel/random/boot_id");
    clock.install(command.args(["serve", "--store", store]));
    let node = Node::launch(&mut command).await;
    node.ready().await;
    node.take(&format!("orders/42?ttl=720h&lease={LEASE}&owner=订单"))
        .await;
    for _ in 0..2 {
        node.take("pool?ttl=720h&limit=2").await;
    }
    node.release(&node.take("cron?min_hold=720h").await)
        .await
        .is(204);
    node.take("forced").await;
    node.delete("forced?force=true").await.is(204);
    node
}

async fn write_samples(samples: &Path) {
    let (folder, clock) = (TempDir::new().unwrap(), FakeClock::new());
    clock.step_to("@2027-01-03 00:00:00");
    drop(filled_node(&format!("file:{}", folder.path().display()), &clock).await);
    fs::remove_dir_all(samples).ok();
    copy_files(folder.path(), &samples.join("file"));

    let redis = Redis::on_clock(&clock).await;
    let mut node = filled_node(&redis.url(), &clock).await;
    node.stop().await;
    redis.exec("SAVE").await;
    fs::copy(
        redis.folder.path().join("dump.rdb"),
        samples.join("dump.rdb"),
    )
    .unwrap();
    fs::copy(&logs_in(node.state.path())[0], samples.join("state.log")).unwrap();

    let postgres = Prepared::new().await.on_clock(&clock).start().await;
    filled_node(&postgres.url(), &clock).await.stop().await;
    let mut dump = postgres.client("pg_dump");
    dump.args(["--format", "custom", "--file"]);
    run(dump.arg(samples.join("postgres.dump"))).await.ok();
}

/// With the procedure of its day. Until the roll call is over, only renewals show what it has.
async fn postgres_store_opens(samples: &Path, clock: &FakeClock) {
    let postgres = Prepared::new().await.on_clock(clock).start().await;
    let mut restore = postgres.client("pg_restore");
    restore.args(["--dbname", "locks"]);
    run(restore.arg(samples.join("postgres.dump"))).await.ok();
    let mut command = latchd(&["serve", "--store", &postgres.url()]);
    clock.install(&mut command);
    let node = Node::launch(&mut command).await;
    let renewal = format!("orders/42?lease={LEASE}");
    until(async || node.patch(&renewal).await.body["owner"] == "订单").await;
}

async fn file_store_opens(samples: &Path, clock: &FakeClock) {
    let folder = TempDir::new().unwrap();
    copy_files(&samples.join("file"), folder.path());
    assert_whole(&node_on(&format!("file:{}", folder.path().display()), clock).await).await;
}

async fn redis_with_dump(samples: &Path, clock: &FakeClock) -> Redis {
    let mut redis = Redis::on_clock(clock).await;
    fs::copy(
        samples.join("dump.rdb"),
        redis.folder.path().join("dump.rdb"),
    )
    .unwrap();
    redis.restart().await;
    redis
}

/// Until its roll call is over, only renewals show what the dump has. The state log cuts that short.
async fn redis_store_opens(samples: &Path, clock: &FakeClock) {
    let redis = redis_with_dump(samples, clock).await;
    let mut command = latchd(&["serve", "--store", &redis.url()]);
    clock.install(&mut command);
    let mut node = Node::launch(&mut command).await;
    node.process.says("at most for node").await;
    let renewal = format!("orders/42?lease={LEASE}");
    until(async || node.patch(&renewal).await.status == 200).await;
    node.stop().await;
    let beside_its_own = logs_in(node.state.path())[0].with_file_name("sample.log");
    fs::copy(samples.join("state.log"), beside_its_own).unwrap();
    node.restart().await;
    node.ready().await;
    assert_whole(&node).await;
}

async fn state_log_opens(samples: &Path, clock: &FakeClock) {
    let redis = Redis::on_clock(clock).await;
    let mut node = node_on(&redis.url(), clock).await;
    node.stop().await;
    fs::copy(samples.join("state.log"), &logs_in(node.state.path())[0]).unwrap();
    redis.exec("FLUSHALL").await;
    node.restart().await;
    node.ready().await;
    assert_whole(&node).await;
}

#[tokio::test]
async fn the_samples_of_version_1_open() {
    let (samples, clock) = (project("tests/formats/1"), clock_of_the_samples());
    file_store_opens(&samples, &clock).await;
    let redis = redis_with_dump(&samples, &clock).await;
    assert_whole(&node_on(&redis.url(), &clock).await).await;
}

#[tokio::test]
async fn the_samples_of_the_present_version_open() {
    let samples = project(&format!("tests/formats/{FORMAT_VERSION}"));
    if std::env::var_os("REWRITE").is_some() {
        write_samples(&samples).await;
    }
    let clock = clock_of_the_samples();
    tokio::join!(
        file_store_opens(&samples, &clock),
        redis_store_opens(&samples, &clock),
        postgres_store_opens(&samples, &clock),
        state_log_opens(&samples, &clock)
    );
}
