//! Redis is flushed, restarts, or evicts the locks.

use std::time::Instant;

use latchd::timing::SILENCE;

use futures_util::future::join_all;

use super::stake::Stake;
use crate::support::{Node, Proxy, Redis, Traffic, nodes, until};

#[tokio::test]
async fn a_flush_loses_no_lease_and_no_place_in_the_queue() {
    let redis = Redis::start().await;
    let [a, b] = nodes(&redis.url()).await;
    let (store_id, stake) = (
        a.get("/readyz").await.body,
        Stake::place(&a, &b, async {}).await,
    );
    let holder = a.take("line").await;
    let (first, second) = (b.queue("line", "").await, a.queue("line", "").await);
    redis.exec("FLUSHALL").await;
    redis.exec("SCRIPT FLUSH").await;
    stake.assert_intact(&a, &b).await;
    a.release(&holder).await.is(204);
    b.release(&first.await.unwrap().is(201)).await.is(204);
    second.await.unwrap().is(201);
    assert_eq!(b.get("/readyz").await.body, store_id);
    assert_eq!(a.metric("recoveries_total").await, 1.0);
}

#[tokio::test]
async fn a_restart_with_nothing_or_with_an_old_snapshot_loses_no_lease() {
    let no_info = "user default on nopass ~* &* +@all -info";
    let restart = async |(config, snapshot): (&str, bool)| {
        let mut redis = Redis::with(config).await;
        let [a, b] = nodes(&redis.url()).await;
        let stake = Stake::place(&a, &b, redis.exec(if snapshot { "SAVE" } else { "PING" })).await;
        redis.restart().await;
        stake.assert_intact(&a, &b).await;
    };
    join_all([("", false), ("", true), (no_info, true)].map(restart)).await;
}

#[tokio::test]
async fn old_data_on_the_same_server_loses_no_lease() {
    let redis = Redis::start().await;
    let [a, b] = nodes(&redis.url()).await;
    let stake = Stake::place(&a, &b, redis.exec("SAVE")).await;
    redis.exec("DEBUG RELOAD NOSAVE").await;
    stake.assert_intact(&a, &b).await;
}

#[tokio::test]
async fn eviction_loses_no_lease() {
    let redis = Redis::with("maxmemory 8mb\nmaxmemory-policy allkeys-random").await;
    let [a, b] = nodes(&redis.url()).await;
    let (stake, filler) = (Stake::place(&a, &b, async {}).await, "x".repeat(200_000));
    until(async || {
        redis
            .exec(&format!("SET other-{} {filler}", fastrand::u64(..)))
            .await;
        a.metric("recoveries_total").await > 0.0
    })
    .await;
    stake.assert_intact(&a, &b).await;
}

#[tokio::test]
async fn fences_rise_even_when_every_node_and_the_store_forget() {
    let mut redis = Redis::start().await;
    let [mut node] = nodes(&redis.url()).await;
    let before = node.take("k").await;
    node.process.kill();
    std::fs::remove_dir_all(&node.state).unwrap();
    redis.restart().await;
    node.restart().await;
    node.ready().await;
    assert!(node.take("k").await.fence() > before.fence());
}

/// The other node is the only one that could tell from the stamps that the data is old.
#[tokio::test]
async fn a_node_that_is_new_to_a_restarted_redis_waits_for_the_others() {
    let mut redis = Redis::start().await;
    let link = Proxy::to(redis.port).await;
    let [old] = nodes(&link.url("redis")).await;
    redis.exec("SAVE").await;
    old.take("k?ttl=5m").await;
    link.set(Traffic::Cut);
    redis.restart().await;
    let new = Node::launch(&mut crate::support::latchd(&[
        "serve",
        "--store",
        &redis.url(),
    ]))
    .await;
    // The snapshot's epoch is open, and in that a silent node would only be retired.
    let cut_until = Instant::now() + 2 * SILENCE;
    until(async || {
        new.post("k").await.is(503);
        Instant::now() > cut_until
    })
    .await;
    link.set(Traffic::Flowing);
    new.ready().await;
    new.post("k").await.is(409);
}

#[tokio::test]
async fn leases_outlast_a_restart_of_every_node_and_a_later_flush() {
    let redis = Redis::start().await;
    let [mut a, mut b] = nodes(&redis.url()).await;
    let stake = Stake::place(&a, &b, async {}).await;
    a.restart().await;
    b.restart().await;
    until(async || a.metric("leases").await + b.metric("leases").await == 5.0).await;
    redis.exec("FLUSHALL").await;
    stake.assert_intact(&a, &b).await;
}
