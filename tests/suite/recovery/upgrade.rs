//! A fleet goes from the real binary of 0.1.0 to this one, a node at a time.

use std::{process::Command, time::Duration};

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::stake::{Stake, assert_still_taken};
use crate::{
    chaos::http::Http,
    support::{Node, Proxy, Redis, SplitCluster, Traffic, latchd, project, until},
};

/// `make setup` builds the binary.
async fn old_node(store: &str) -> Node {
    let mut command = Command::new(project("target/latchd-0.1.0"));
    let node = Node::launch(command.env_clear().args(["serve", "--store", store])).await;
    node.ready().await;
    node
}

/// Redis is flushed while two nodes are old, and restarted empty while one is, if there are `losses`.
async fn upgrade_under_load(store: &str, servers: &mut [Redis], losses: bool) {
    let mut nodes = join_all([store; 3].map(old_node)).await;
    let stake = Stake::place(&nodes[1], &nodes[2], async {}).await;
    let mut http = Http::new(&nodes, servers.len() > 1);
    http.has_old_nodes = true;
    let upgrade = async {
        for turn in 0..nodes.len() {
            sleep(Duration::from_secs(1)).await;
            let node = &mut nodes[turn];
            node.stop().await;
            node.restart_as(latchd(&["serve", "--store", store])).await;
            http.count_restart(turn);
            node.ready().await;
            until(async || Stake::KEYS.iter().all(|key| node.has_saved(key))).await;
            match turn {
                0 if losses => servers[0].exec("FLUSHALL").await,
                1 if losses => servers[0].restart().await,
                _ => {}
            }
            for key in Stake::KEYS {
                for node in &nodes {
                    let status = node.post(key).await.status;
                    assert!([409, 503].contains(&status), "{key}: {status}");
                }
                assert_still_taken(&nodes[turn], key).await;
            }
        }
    };
    http.check_load_during(store, Rng::with_seed(0), upgrade)
        .await;
    for server in servers {
        server.exec("FLUSHALL").await;
    }
    stake.assert_intact(&nodes[0], &nodes[1]).await;
}

#[tokio::test]
async fn a_fleet_on_one_redis_is_upgraded_under_load() {
    for losses in [false, true] {
        let redis = Redis::start().await;
        upgrade_under_load(&redis.url(), &mut [redis], losses).await;
    }
}

#[tokio::test]
async fn a_fleet_on_a_cluster_is_upgraded_under_load() {
    let mut cluster = SplitCluster::start(3, 0).await;
    upgrade_under_load(&cluster.url(1), &mut cluster.servers, true).await;
}

#[tokio::test]
async fn an_old_node_grants_nothing_once_a_new_one_has_started() {
    let redis = Redis::start().await;
    let old = old_node(&redis.url()).await;
    let grant = old.take("k").await;
    let new = Node::start(&["--store", &redis.url()]).await;
    old.post("other")
        .await
        .fails(503, "store_unavailable", "format version 2");
    old.get("/readyz").await.is(503);
    let degraded = old.post("other?fail_open=true").await.is(200);
    assert_eq!(degraded.body["degraded"], true);
    assert_eq!(new.renew(&grant).await.is(200).fence(), grant.fence());
}

#[tokio::test]
async fn a_new_node_that_is_first_to_an_emptied_redis_lets_the_old_ones_write_back() {
    let case = async |has_snapshot| {
        let mut redis = Redis::start().await;
        let link = Proxy::to(redis.port).await;
        let old = old_node(&link.url("redis")).await;
        redis.exec(if has_snapshot { "SAVE" } else { "PING" }).await;
        old.take("k?ttl=5m").await;
        link.set(Traffic::Cut);
        redis.restart().await;
        let rejoin = async {
            until(async || redis.says("CLIENT LIST", " ssub=1 ").await).await;
            link.set(Traffic::Flowing);
        };
        let arguments = ["--store", &redis.url()];
        let (new, ()) = tokio::join!(Node::start(&arguments), rejoin);
        assert_still_taken(&new, "k").await;
    };
    join_all([false, true].map(case)).await;
}
