//! Redis keeps its data, while a node dies, or its link is slow or loses commits.

use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::Method;

use crate::support::{LEASE, Proxy, Redis, Reply, Traffic, nodes, until};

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
async fn a_waiter_that_was_passed_over_while_its_node_was_frozen_is_told() {
    let redis = Redis::start().await;
    let [frozen, awake] = nodes(&redis.url()).await;
    let holder = awake.take("k?ttl=1m").await;
    // Freezing it in the middle of a commit is an outage, which turns waiters away too.
    until(async || {
        let early = frozen.queue("k", "").await;
        awake.has_waiting("k", 1).await;
        frozen.process.signal(Signal::SIGSTOP);
        awake.has_waiting("k", 0).await;
        frozen.process.signal(Signal::SIGCONT);
        let told = early.await.unwrap().is(503);
        frozen.ready().await;
        told.text("detail").contains("may have gone ahead")
    })
    .await;
    awake.release(&holder).await.is(204);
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
