//! Key sets where they meet a limit, a recovery, or a Cluster that fails midway.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{LEASE, Node, Proxy, Reply, SplitCluster, Traffic, nodes, until};

fn keys() -> Vec<String> {
    (0..40).map(|n| format!("key-{n}")).collect()
}

fn set(ttl: &str) -> Value {
    json!({"keys": keys(), "lease": LEASE, "ttl": ttl})
}

/// How many of the keys have more than an hour left.
async fn extended(node: &Node) -> usize {
    let mut count = 0;
    for key in keys() {
        let left = node.get(&key).await.is(200).body["holders"][0]["ttl_ms"].as_u64();
        count += usize::from(left > Some(3_600_000));
    }
    count
}

#[tokio::test]
async fn a_waiter_is_held_to_the_limit_on_leases() {
    let node = Node::start(&["--store", "memory", "--max-leases", "5"]).await;
    let gate = node.take("a").await;
    let body = json!({"keys": ["a", "b", "c", "d"], "wait": "50s"});
    let waiter = tokio::spawn(Reply::to(node.request(Method::POST, "/locks").json(&body)));
    node.has_waiting("a", 1).await;
    for key in ["x", "y", "z"] {
        node.take(key).await;
    }
    node.release(&gate).await.is(204);
    let refusal = waiter.await.unwrap();
    refusal.fails(429, "limit_reached", "--max-leases");
    assert_eq!(node.metric("leases").await, 3.0);
}

#[tokio::test]
async fn a_set_on_a_cluster_is_renewed_while_a_node_is_waited_for() {
    let cluster = SplitCluster::start(2, 0).await;
    let [node, mut dead] = nodes(&cluster.url(0)).await;
    let grant = node.set(Method::POST, set("30s")).await.is(201);
    dead.process.kill();
    cluster.servers[0].exec("FLUSHALL").await;
    node.process.says("at most for node").await;
    let renewal = node.set(Method::PATCH, set("30s")).await.is(200);
    assert_eq!(renewal.body["fences"], grant.body["fences"]);
    node.get("/readyz").await.is(503);
}

#[tokio::test]
async fn a_set_on_a_cluster_that_has_lost_a_key_is_not_renewed_in_part() {
    let cluster = SplitCluster::start(2, 0).await;
    let [node] = nodes(&cluster.url(0)).await;
    node.set(Method::POST, set("5m")).await.is(201);
    node.delete("key-7?force=true").await.is(204);
    node.set(Method::PATCH, set("2h")).await.is(410);
    assert_eq!(extended(&node).await, 0);
}

#[tokio::test]
async fn a_set_on_a_cluster_that_is_half_confirmed_is_not_renewed_in_part() {
    let cluster = SplitCluster::start(2, 0).await;
    let (near, far) = (&cluster.servers[0], &cluster.servers[1]);
    let door = Proxy::to(far.port).await;
    let announce = format!("CONFIG SET cluster-announce-port {}", door.port);
    far.exec(&announce).await;
    until(async || {
        near.says("CLUSTER NODES", &format!(":{}@", door.port))
            .await
    })
    .await;
    let [node] = nodes(&cluster.url(0)).await;

    // The far shard stops between its tentative holds and their confirmation.
    door.set(Traffic::Delayed(Duration::from_millis(200)));
    let stop_midway = async {
        until(async || far.records().await.len() + near.records().await.len() == keys().len())
            .await;
        far.exec("CLIENT PAUSE 3000 WRITE").await;
    };
    let (reply, ()) = tokio::join!(node.set(Method::POST, set("5m")), stop_midway);
    reply.is(503);
    door.set(Traffic::Flowing);
    until(async || node.set(Method::PATCH, set("2h")).await.status == 410).await;
    assert_eq!(extended(&node).await, 0);

    until(async || node.set(Method::POST, set("5m")).await.status < 300).await;
    node.set(Method::PATCH, set("2h")).await.is(200);
    assert_eq!(extended(&node).await, keys().len());
}
