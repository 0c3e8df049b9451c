//! What each format version stored must open whole, for good. The samples are in `tests/formats`.

use tempfile::TempDir;

use crate::support::{FakeClock, LEASE, Node, Redis, latchd, nodes, project};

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

#[tokio::test]
async fn a_file_store_of_version_1_opens() {
    let (folder, clock) = (TempDir::new().unwrap(), clock_of_the_samples());
    for file in std::fs::read_dir(project("tests/formats/1/file"))
        .unwrap()
        .flatten()
    {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let mut command = latchd(&[
        "serve",
        "--store",
        &format!("file:{}", folder.path().display()),
    ]);
    clock.install(&mut command);
    assert_whole(&Node::launch(&mut command).await).await;
}

#[tokio::test]
async fn a_redis_store_of_version_1_opens() {
    let clock = clock_of_the_samples();
    let mut redis = Redis::on_clock(&clock).await;
    std::fs::copy(
        project("tests/formats/1/dump.rdb"),
        redis.folder.path().join("dump.rdb"),
    )
    .unwrap();
    redis.restart().await;
    assert_whole(&nodes::<1>(&redis.url()).await[0]).await;
}
