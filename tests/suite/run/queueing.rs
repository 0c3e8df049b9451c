//! `run` in the queue: pools, kept places, and the ways out of it.

use crate::support::{Node, Process, binary, run, until};

#[tokio::test]
async fn readers_that_keep_coming_never_overtake_a_waiting_run() {
    let node = Node::memory().await;
    let reader = node.take("a?mode=shared").await;
    let mut writer = Process::spawn(&mut node.cli(&["run", "a", "b", "--", "true"]));
    node.has_waiting("a", 1).await;
    // By then several of its tries have ended.
    until(async || {
        node.post("a?mode=shared").await.is(409);
        node.get("a?waiters=true").await.body["waiters"][0]["waited_ms"].as_u64() > Some(2500)
    })
    .await;
    node.release(&reader).await.is(204);
    writer.ended().await.ok();
}

#[tokio::test]
async fn it_says_why_it_lost_its_place_or_its_lock() {
    let node = Node::memory().await;
    let deploy =
        || Process::spawn(&mut node.cli(&["run", "--supersede", "k", "--", "sleep", "60"]));
    let mut running = deploy();
    until(async || node.is_locked("k").await).await;
    let mut outdated = deploy();
    node.has_waiting("k", 1).await;
    let _newest = deploy();
    outdated.ended().await.fails(75, "takes this one's place");
    run(&mut node.cli(&["release", "k", "--force", "--reason", "wrong branch"]))
        .await
        .ok();
    running.ended().await.fails(76, "wrong branch");
}

#[tokio::test]
async fn an_outer_key_counts_towards_an_inner_pick() {
    let node = Node::memory().await;
    let latchd = binary().into_string().unwrap();
    let inner = format!(r#"{latchd} run --pick 2 a b c -c 'echo "$LATCHD_KEY"'"#);
    assert_eq!(
        run(&mut node.cli(&["run", "c", "-c", &inner])).await.ok(),
        "a\nc\n"
    );
}
