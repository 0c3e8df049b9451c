//! Each way in which Redis can lose or withhold leases, one at a time, on real processes.

use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;

use crate::support::{
    Cluster, FakeClock, LEASE, Node, Proxy, Redis, Reply, Sentinels, Traffic, nodes, until,
};

/// Leases of every kind, and one that was released after `remember` ran.
struct Stake {
    live: Vec<(&'static str, Reply)>,
    released: Reply,
}

impl Stake {
    async fn place(a: &Node, b: &Node, remember: impl Future<Output = ()>) -> Self {
        let (early, released) = (
            a.take("early?ttl=5m").await,
            a.take("released?ttl=5m").await,
        );
        remember.await;
        b.release(&released).await.is(204);
        b.renew(&early).await.is(200);
        a.release(&a.take("cron?min_hold=5m").await).await.is(204);
        let mut live = vec![("early", early), ("late", a.take("late?ttl=5m").await)];
        for node in [a, b] {
            live.push(("pool", node.take("pool?limit=2&ttl=5m").await));
        }
        Self { live, released }
    }

    /// The thieves try from the first moment, and must never get in.
    async fn assert_intact(self, a: &Node, b: &Node) {
        let steal = async |key| {
            until(async || {
                let status = b.post(&format!("{key}?mode=shared")).await.status;
                assert!(
                    [409, 503].contains(&status),
                    "{key} was given to a second holder: {status}"
                );
                status == 409
            })
            .await;
        };
        join_all(["early", "late", "pool", "cron"].map(steal)).await;
        tokio::join!(a.ready(), b.ready());
        for (key, grant) in &self.live {
            let holders = a.get(key).await.is(200).body["holders"].clone();
            let left = holders[0]["ttl_ms"].as_u64().unwrap();
            assert!(
                (200_000..=302_000).contains(&left),
                "{key} has {left} ms left"
            );
            assert_eq!(b.renew(grant).await.is(200).fence(), grant.fence());
        }
        assert!(a.take("released").await.fence() > self.released.fence());
    }
}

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
async fn a_step_of_the_clock_of_redis_neither_ends_nor_stretches_a_lease() {
    let step = async |offset| {
        let clock = FakeClock::new();
        let redis = Redis::on_clock(&clock).await;
        let [a, b] = nodes(&redis.url()).await;
        let stake = Stake::place(&a, &b, async {}).await;
        clock.step_to(offset);
        stake.assert_intact(&a, &b).await;
        assert_eq!(a.metric("recoveries_total").await, 0.0);
    };
    join_all(["+1h", "-1h"].map(step)).await;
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
async fn the_waiters_and_leases_of_a_dead_node_make_way() {
    let redis = Redis::start().await;
    let [mut dead, alive] = nodes(&redis.url()).await;
    let holder = dead.take("k").await;
    for _ in 0..50 {
        tokio::spawn(Reply::try_to(dead.request(Method::POST, "k?wait=1m")));
    }
    alive.has_waiting("k", 50).await;
    let waiter = alive.queue("k", "ttl=100ms").await;
    dead.take("litter?ttl=1s").await;
    dead.process.kill();
    alive.release(&holder).await.is(204);
    waiter.await.unwrap().is(201);
    // Only the header stays.
    until(async || redis.run::<usize>("HLEN latchd:{0}").await == 1).await;
}

#[tokio::test]
async fn a_commit_that_arrives_after_its_sender_gave_up_does_nothing() {
    let redis = Redis::start().await;
    let link = Proxy::to(redis.port).await;
    let ([cut_off], [other]) = (nodes(&link.url("redis")).await, nodes(&redis.url()).await);
    link.set(Traffic::Held);
    cut_off.post(&format!("k?lease={LEASE}")).await.is(503);
    link.set(Traffic::Flowing);
    cut_off.ready().await;
    assert!(!other.is_locked("k").await);
}

#[tokio::test]
async fn a_grant_whose_reply_redis_lost_is_released_unless_its_caller_named_it() {
    let redis = Redis::start().await;
    let link = Proxy::to(redis.port).await;
    let [node] = nodes(&link.url("redis")).await;
    for (key, query) in [
        ("named", format!("lease={LEASE}")),
        ("anonymous", String::new()),
    ] {
        until(async || {
            node.ready().await;
            link.set(Traffic::RepliesLost);
            node.post(&format!("{key}?ttl=1h&{query}")).await.is(503);
            let written = redis.run(&format!("HEXISTS latchd:{{0}} {key}")).await;
            link.set(Traffic::Flowing);
            written
        })
        .await;
    }
    node.ready().await;
    node.frees("anonymous").await;
    node.post(&format!("named?lease={LEASE}")).await.is(200);
}

#[tokio::test]
async fn a_node_far_from_redis_is_not_starved() {
    let redis = Redis::start().await;
    let link = Proxy::to(redis.port).await;
    let ([far], [near]) = (nodes(&link.url("redis")).await, nodes(&redis.url()).await);
    link.set(Traffic::Delayed(Duration::from_millis(20)));
    let churn = async || loop {
        near.release(&near.take("k?wait=50s").await).await.is(204);
    };
    let turns = async {
        until(async || near.waiting("k").await > 0).await;
        for _ in 0..5 {
            far.release(&far.take("k?wait=20s").await).await.is(204);
        }
    };
    tokio::select! {
        _ = join_all([(); 8].map(|()| churn())) => {}
        () = turns => {}
    }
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
    let rejoin = async {
        tokio::time::sleep(Duration::from_millis(700)).await;
        link.set(Traffic::Flowing);
    };
    tokio::join!(new.post("k"), rejoin).0.is(409);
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
