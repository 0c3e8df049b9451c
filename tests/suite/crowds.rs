//! Keys with many holders, whose records are appended to; and streams that fall behind.

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Node, Postgres, Redis, Reply, nodes, until};

const READERS: usize = 60;

/// Takes, renews and releases through each node in turn, for long enough that the record is also
/// written whole again. Returns the grants that are left.
async fn churn(nodes: &[&Node]) -> Vec<Reply> {
    let (mut rng, mut grants) = (fastrand::Rng::with_seed(1), Vec::new());
    for step in 0..10 * READERS {
        let node = nodes[step / 7 % nodes.len()];
        if grants.len() < READERS {
            let query = format!(
                "limit=1000&weight={}&ttl=5m&owner={step:0>50}",
                1 + step % 3
            );
            grants.push(node.take(&format!("crowd?{query}")).await);
        } else if rng.bool() {
            node.renew(&grants[rng.usize(..READERS)]).await.is(200);
        } else {
            node.release(&grants.remove(rng.usize(..READERS)))
                .await
                .is(204);
        }
    }
    grants
}

async fn assert_holders(node: &Node, grants: &[Reply]) {
    node.ready().await;
    let expected: Vec<_> = grants
        .iter()
        .map(|grant| (grant.fence(), grant.text("owner").to_string()))
        .collect();
    let found = |state: &Value| -> Vec<_> {
        let holder = |holder: &Value| {
            (
                holder["fence"].as_u64().unwrap(),
                holder["owner"].as_str().unwrap().to_string(),
            )
        };
        state["holders"]
            .as_array()
            .unwrap()
            .iter()
            .map(holder)
            .collect()
    };
    until(async || node.get("crowd").await.status == 200).await;
    assert_eq!(found(&node.get("crowd").await.body), expected);
    let mut page = node.get("/locks?prefix=crowd").await.is(200).body;
    while page["locks"] == json!([]) {
        let cursor = page["cursor"].as_str().unwrap();
        page = node
            .get(&format!("/locks?prefix=crowd&cursor={cursor}"))
            .await
            .is(200)
            .body;
    }
    assert_eq!(found(&page["locks"][0]), expected);
}

async fn release_all(node: &Node, grants: &[Reply]) {
    for grant in grants {
        node.release(grant).await.is(204);
    }
}

#[tokio::test]
async fn a_crowd_in_a_file_outlives_its_node() {
    let folder = TempDir::new().unwrap();
    let [mut node] = nodes(&format!("file:{}", folder.path().display())).await;
    let grants = churn(&[&node]).await;
    node.restart().await;
    assert_holders(&node, &grants).await;
}

#[tokio::test]
async fn a_crowd_in_redis_outlives_redis_and_both_nodes_and_leaves_nothing_behind() {
    let mut redis = Redis::start().await;
    let [mut a, mut b] = nodes(&redis.url()).await;
    let grants = churn(&[&a, &b]).await;
    assert_holders(&a, &grants).await;
    assert_holders(&b, &grants).await;

    a.process.kill();
    b.process.kill();
    redis.restart().await;
    tokio::join!(a.restart(), b.restart());
    assert_holders(&a, &grants).await;
    release_all(&b, &grants).await;
    until(async || redis.run::<u64>("HLEN latchd:{0}").await == 1).await;
}

#[tokio::test]
async fn a_crowd_in_redis_with_a_part_missing_is_never_free() {
    let redis = Redis::start().await;
    let [mut node] = nodes(&redis.url()).await;
    for _ in 0..READERS {
        node.take("crowd?mode=shared").await;
    }
    let second_value = b"\x02\0\0\x01crowd";
    let deleted = redis
        .query(redis::cmd("HDEL").arg("latchd:{0}").arg(second_value))
        .await;
    assert_eq!(deleted, Ok(1));
    node.restart().await;
    node.ready().await;
    node.post("crowd")
        .await
        .fails(503, "store_unavailable", "unreadable");
}

#[tokio::test]
async fn a_crowd_in_postgres_is_the_same_on_both_nodes_and_leaves_nothing_behind() {
    let postgres = Postgres::start().await;
    let [a, b] = nodes(&postgres.url()).await;
    let grants = churn(&[&a, &b]).await;
    assert_holders(&a, &grants).await;
    assert_holders(&b, &grants).await;
    release_all(&a, &grants).await;
    assert_eq!(
        postgres.sql("SELECT count(*) FROM latchd.records").await,
        "1"
    );
}

#[tokio::test]
async fn a_renewal_sends_redis_one_holder_and_a_waiting_set_sends_it_nothing() {
    let redis = Redis::start().await;
    let [node] = nodes(&redis.url()).await;
    let received = async || {
        let info: String = redis.run("INFO stats").await;
        let line = info
            .lines()
            .find_map(|line| line.strip_prefix("total_net_input_bytes:"));
        line.unwrap().parse::<usize>().unwrap()
    };
    let mut grants = Vec::new();
    for _ in 0..200 {
        grants.push(
            node.take(&format!("crowd?mode=shared&ttl=5m&owner={:01000}", 0))
                .await,
        );
    }
    let keys: Vec<_> = (0..999)
        .map(|number| format!("set/{number}"))
        .chain(["crowd".into()])
        .collect();
    let request = node
        .request(Method::POST, "/locks?wait=1m")
        .json(&json!({"keys": keys}));
    let waiter = tokio::spawn(Reply::to(request));
    node.has_waiting("crowd", 1).await;

    let before = received().await;
    for grant in &grants[..20] {
        node.renew(grant).await.is(200);
    }
    // Longer than a silent node keeps its places.
    node.take("clock?ttl=3s").await;
    node.take("clock?wait=1m").await;
    let sent = received().await - before;
    assert!(sent < 100_000, "{sent} bytes");
    release_all(&node, &grants).await;
    waiter.await.unwrap().is(201);
}

#[tokio::test]
async fn a_stream_that_is_not_read_is_told_that_it_lagged_and_one_that_is_misses_nothing() {
    const SETS: usize = 40;
    let node = Node::memory().await;
    let (mut unread, mut read) = (
        node.events("prefix=set").await,
        node.events("prefix=set/").await,
    );
    for set in 0..SETS {
        let keys: Vec<_> = (0..1000)
            .map(|number| format!("set/{set}/{number:0>400}"))
            .collect();
        node.set(Method::POST, json!({"keys": keys})).await.is(201);
        for key in &keys {
            assert_eq!(read.expect("acquired").await["key"], *key);
        }
    }
    let mut delivered = 0;
    while unread.next().await.unwrap().0 != "lagged" {
        delivered += 1;
    }
    assert!(delivered < 1000 * SETS);
    node.take("set/last").await;
    assert_eq!(unread.expect("acquired").await["key"], "set/last");
}
