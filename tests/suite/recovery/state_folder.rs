//! What outlives a node in its state folder.

use std::{fs, path::Path, process::Command};

use futures_util::future::join_all;
use tempfile::TempDir;

use super::stake::{Stake, assert_still_taken};
use crate::support::{Node, Redis, binary, latchd, logs_in, nodes, run, until};

fn serve(redis: &Redis, state: &Path) -> Command {
    let mut command = latchd(&["serve", "--store", &redis.url(), "--state"]);
    command.arg(state);
    command
}

async fn node_on(redis: &Redis, state: &Path) -> Node {
    let node = Node::launch(&mut serve(redis, state)).await;
    node.ready().await;
    node
}

#[tokio::test]
async fn a_lone_node_that_is_stopped_with_redis_brings_every_lease_back() {
    let case = async |redis_goes_first| {
        let mut redis = Redis::start().await;
        let [mut node] = nodes(&redis.url()).await;
        let stake = Stake::place(&node, &node, async {}).await;
        let short = node.take("short").await;
        if redis_goes_first {
            redis.process.kill();
        }
        node.stop().await;
        redis.restart().await;
        node.restart().await;
        assert_still_taken(&node, "short").await;
        node.renew(&short).await.is(200);
        stake.assert_intact(&node, &node).await;
    };
    join_all([false, true].map(case)).await;
}

#[tokio::test]
async fn nodes_share_a_folder_and_take_over_only_from_the_dead_of_their_own_store() {
    let (mut redis, elsewhere) = tokio::join!(Redis::start(), Redis::start());
    let state = TempDir::new().unwrap();
    let mut a = node_on(&redis, state.path()).await;
    let mut b = node_on(&redis, state.path()).await;
    assert_eq!(logs_in(state.path()).len(), 2);
    let stake = Stake::place(&a, &b, async {}).await;
    tokio::join!(a.stop(), b.stop());
    redis.restart().await;

    let (stranger, heir) = tokio::join!(
        node_on(&elsewhere, state.path()),
        node_on(&redis, state.path())
    );
    assert!(stranger.list("").await.concat().is_empty());
    stake.assert_intact(&heir, &heir).await;
    assert_eq!(logs_in(state.path()).len(), 2);
}

#[tokio::test]
async fn the_default_folder_is_private_and_in_the_users_own() {
    use std::os::unix::fs::PermissionsExt;
    let (redis, home) = (Redis::start().await, TempDir::new().unwrap());
    let mut command = Command::new("env");
    command.args(["-u", "LATCHD_STATE", "-u", "XDG_STATE_HOME"]);
    command.env("HOME", home.path()).arg(binary());
    let _node = Node::launch(command.args(["serve", "--store", &redis.url()])).await;
    let logs = logs_in(&home.path().join(".local/state/latchd-nodes"));
    assert_eq!(logs[0].metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[tokio::test]
async fn with_nowhere_to_write_a_node_warns_and_still_recovers() {
    let redis = Redis::start().await;
    let node = node_on(&redis, Path::new("/dev/null/state")).await;
    node.process.says("`--state`").await;
    let stake = Stake::place(&node, &node, async {}).await;
    redis.exec("FLUSHALL").await;
    stake.assert_intact(&node, &node).await;
}

#[tokio::test]
async fn a_folder_that_is_deleted_under_a_node_is_written_again() {
    let mut redis = Redis::start().await;
    let [mut node] = nodes(&redis.url()).await;
    let stake = Stake::place(&node, &node, async {}).await;
    until(async || fs::remove_dir_all(&node.state).is_ok()).await;
    until(async || node.has_saved("late")).await;
    node.stop().await;
    redis.restart().await;
    node.restart().await;
    stake.assert_intact(&node, &node).await;
}

/// What is damaged may be a short lease, which only a wait would cover.
#[tokio::test]
async fn a_damaged_log_gives_what_it_can_and_vouches_for_nothing_more() {
    let mut redis = Redis::start().await;
    let [mut node] = nodes(&redis.url()).await;
    node.take("damaged?ttl=1h").await;
    let sound = node.take("sound?ttl=1h").await;
    node.stop().await;
    redis.process.kill();
    let log = &logs_in(node.state.path())[0];
    let mut bytes = fs::read(log).unwrap();
    let position = bytes.windows(7).position(|word| word == b"damaged");
    bytes[position.unwrap()] ^= 1;
    fs::write(log, bytes).unwrap();

    node.restart().await;
    node.process.says("is damaged").await;
    // The next node has to know that too.
    node.restart().await;
    redis.restart().await;
    node.process.says("at most for node").await;
    until(async || node.renew(&sound).await.status == 200).await;
    node.post("damaged").await.is(503);
}

#[tokio::test]
async fn an_empty_or_foreign_log_stops_no_node() {
    let case = async |bytes: &[u8]| {
        let redis = Redis::start().await;
        let [mut node] = nodes(&redis.url()).await;
        node.take("k").await;
        node.stop().await;
        fs::write(&logs_in(node.state.path())[0], bytes).unwrap();
        node.restart().await;
        node.process.says("is damaged").await;
        assert_still_taken(&node, "k").await;
    };
    join_all([&b""[..], &[0; 4096], b"not a log\nat all"].map(case)).await;
}

#[tokio::test]
async fn a_log_of_an_unknown_version_is_refused_untouched() {
    let redis = Redis::start().await;
    let [mut node] = nodes(&redis.url()).await;
    node.stop().await;
    let log = &logs_in(node.state.path())[0];
    fs::write(log, "latchd 3\nnews").unwrap();
    run(serve(&redis, node.state.path()).args(["--listen", "127.0.0.1:0"]))
        .await
        .fails(1, "format version 3");
    assert_eq!(fs::read(log).unwrap(), b"latchd 3\nnews");
}
