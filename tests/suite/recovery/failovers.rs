//! Replicas, Sentinels and Clusters: another server takes over, or the primary is left alone.

use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;

use super::stake::Stake;
use crate::support::{Cluster, LEASE, Proxy, Redis, Sentinels, Traffic, nodes, until};

#[tokio::test]
async fn a_failover_to_a_stale_replica_loses_no_lease() {
    let primary = Redis::start().await;
    let (replication, front) = (Proxy::to(primary.port).await, Proxy::to(primary.port).await);
    let replica = Redis::replica_of(replication.port).await;
    let [a, b] = nodes(&front.url("redis")).await;
    let stake = Stake::place(&a, &b, async { replication.set(Traffic::Cut) }).await;
    replica.exec("REPLICAOF NO ONE").await;
    front.redirect(replica.port);
    stake.assert_intact(&a, &b).await;
}

#[tokio::test]
async fn sentinel_failovers_lose_no_lease() {
    let fail = async |killed: bool| {
        let mut group = Sentinels::start().await;
        let [a, b] = nodes(&group.url()).await;
        let stake = Stake::place(&a, &b, async {}).await;
        if killed {
            group.servers[0].process.kill()
        } else {
            group.fail_over().await
        }
        until(async || a.metric("recoveries_total").await > 0.0).await;
        stake.assert_intact(&a, &b).await;
    };
    join_all([true, false].map(fail)).await;
}

#[tokio::test]
async fn a_cluster_uses_every_shard_and_survives_a_slot_move_and_a_dead_primary() {
    let mut cluster = Cluster::start().await;
    let [a, b] = nodes(&cluster.url()).await;
    let stake = Stake::place(&a, &b, async {}).await;
    let keys: Vec<_> = (0..200).map(|n| format!("{{same-tag}}{n}")).collect();
    let set = a
        .set(Method::POST, json!({"keys": keys, "ttl": "5m"}))
        .await
        .is(201);
    for primary in &cluster.servers[..3] {
        let hash: String = primary.run("RANDOMKEY").await;
        assert!(primary.run::<usize>(&format!("HLEN {hash}")).await > 1);
    }
    let renewal = json!({"keys": keys, "lease": set.text("lease")});
    let renews = async || {
        until(async || {
            b.set(Method::PATCH, renewal.clone()).await.body["fences"] == set.body["fences"]
        })
        .await
    };
    cluster.move_a_slot(0, 1, renews()).await;
    renews().await;
    cluster.servers[2].process.kill();
    renews().await;
    stake.assert_intact(&a, &b).await;
}

#[tokio::test]
async fn a_grant_is_on_every_replica_before_it_is_answered() {
    let primary = Redis::start().await;
    let slow = Proxy::to(primary.port).await;
    let replicas = [
        Redis::replica_of(primary.port).await,
        Redis::replica_of(slow.port).await,
    ];
    until(async || {
        primary
            .run::<String>("INFO replication")
            .await
            .matches("state=online")
            .count()
            == 2
    })
    .await;
    let [node] = nodes(&primary.url()).await;
    slow.set(Traffic::Delayed(Duration::from_millis(30)));
    for key in ["a", "b", "c"] {
        node.take(key).await;
        for replica in &replicas {
            assert!(
                replica
                    .run::<bool>(&format!("HEXISTS latchd:{{0}} {key}"))
                    .await
            );
        }
    }
}

#[tokio::test]
async fn a_primary_with_no_replicas_and_no_majority_grants_nothing_and_retries_hold_once() {
    let group = Sentinels::start().await;
    let [node] = nodes(&group.url()).await;
    let others = || group.servers[1..].iter().chain(&group.sentinels[1..]);
    others().for_each(|redis| redis.process.signal(Signal::SIGSTOP));
    let target = format!("k?lease={LEASE}");
    for _ in 0..7 {
        node.post(&target)
            .await
            .fails(503, "store_unavailable", "repeat");
    }
    others().for_each(|redis| redis.process.signal(Signal::SIGCONT));
    until(async || node.post(&target).await.status < 300).await;
    assert_eq!(
        node.get("k").await.body["holders"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    node.delete(&target).await.is(204);
    assert!(!node.is_locked("k").await);
}

#[tokio::test]
async fn a_primary_that_is_cut_off_with_one_of_its_replicas_grants_nothing() {
    let group = Sentinels::start().await;
    let [node] = nodes(&group.url()).await;
    node.take("before").await;
    for beyond in group.servers[2..].iter().chain(&group.sentinels[1..]) {
        beyond.process.signal(Signal::SIGSTOP);
    }
    // By then the node has reconnected many times, and the primary shows only one replica in step.
    until(async || {
        node.post("k").await.is(503);
        group.servers[0].says("INFO replication", "lag=4").await
    })
    .await;
}
