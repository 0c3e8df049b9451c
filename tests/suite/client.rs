//! The Rust client: its batches, its waits, and what it leaves behind when it is cancelled.

use std::{process::Command, time::Duration};

use futures_util::future::join_all;
use latchd::{
    api::Code,
    client::{Client, Guard, Loss, Moment, Options},
    lock::End,
};
use tokio::time::{sleep, timeout};

use crate::support::{Node, Proxy, Traffic, project, until};

async fn answered(node: &Node, operation: &str) -> f64 {
    let name = format!(r#"requests_total{{operation="{operation}",outcome="ok"}}"#);
    node.metric(&name).await
}

async fn lock_many(client: &Client, count: usize, options: &Options) -> Vec<Guard> {
    let lock = |number| client.lock([format!("k/{number}")], options.clone());
    let guards = join_all((0..count).map(lock)).await;
    guards.into_iter().map(Result::unwrap).collect()
}

async fn release_all(guards: Vec<Guard>) {
    let outcomes = join_all(guards.into_iter().map(Guard::release)).await;
    outcomes.into_iter().for_each(Result::unwrap);
}

#[tokio::test]
async fn ten_thousand_locks_are_renewed_in_few_requests() {
    let node = Node::memory().await;
    let client = Client::new(&node.url).unwrap();
    let guards = lock_many(&client, 10_000, &Options::default()).await;
    let before = (
        answered(&node, "batch").await,
        answered(&node, "renew").await,
    );
    until(async || answered(&node, "renew").await >= before.1 + 20_000.0).await;
    let batches = answered(&node, "batch").await - before.0;
    assert!((10.0..100.0).contains(&batches), "{batches}");

    drop(guards);
    client.flush().await;
    assert!(node.list("").await.concat().is_empty());
}

#[tokio::test]
async fn a_lone_call_needs_no_batch_and_a_bad_one_fails_alone() {
    let node = Node::memory().await;
    let client = Client::new(&node.url).unwrap();
    let busy = client.lock(["busy"], Options::default()).await.unwrap();
    assert_eq!(answered(&node, "batch").await, 0.0);

    let lock = |key, ttl| {
        let options = Options {
            ttl: Some(Duration::from_millis(ttl)),
            wait: Some(Duration::ZERO),
            ..Options::default()
        };
        client.lock([key], options)
    };
    let calls = [("a", 9000), ("busy", 9000), ("b", 1), ("s3://c", 9000)];
    let outcomes = join_all(calls.map(|(key, ttl)| lock(key, ttl))).await;
    let codes = outcomes
        .iter()
        .map(|outcome| outcome.as_ref().err()?.code());
    let expected = [None, Some(Code::Locked), Some(Code::InvalidRequest), None];
    assert_eq!(codes.collect::<Vec<_>>(), expected);
    assert_eq!(answered(&node, "batch").await, 1.0);
    busy.release().await.unwrap();
}

#[tokio::test]
async fn calls_go_one_by_one_to_a_node_that_declines_their_batch() {
    let node = Node::start(&["--store", "memory", "--max-body", "400"]).await;
    let client = Client::new(&node.url).unwrap();
    for _ in 0..2 {
        release_all(lock_many(&client, 20, &Options::default()).await).await;
    }
    let declined = r#"requests_total{operation="batch",outcome="too_large"}"#;
    assert_eq!(
        node.metric(declined).await,
        2.0,
        "one of acquires, one of releases"
    );
    assert_eq!(answered(&node, "release").await, 40.0);
}

#[tokio::test]
async fn a_batch_whose_reply_is_lost_is_repeated_on_the_next_node() {
    let node = Node::memory().await;
    let lossy = Proxy::to(node.port).await;
    lossy.set(Traffic::RepliesLost);
    let client = Client::new(&format!("{},{}", lossy.url("http"), node.url)).unwrap();
    release_all(lock_many(&client, 50, &Options::default()).await).await;
    assert_eq!(answered(&node, "acquire").await, 100.0);
    assert_eq!(node.metric("grants_total").await, 50.0);
}

#[tokio::test]
async fn batched_renewals_go_round_a_silent_node() {
    let node = Node::memory().await;
    let link = Proxy::to(node.port).await;
    let client = Client::new(&format!("{},{}", link.url("http"), node.url)).unwrap();
    let options = Options {
        ttl: Some(Duration::from_secs(3)),
        ..Options::default()
    };
    let guards = lock_many(&client, 50, &options).await;
    link.set(Traffic::Held);
    node.post("k/0?wait=4s").await.is(409);
    assert!(guards.iter().all(|guard| guard.loss().is_none()));
    release_all(guards).await;
}

#[tokio::test]
async fn an_acquire_that_is_cancelled_on_its_way_leaves_no_lease() {
    let node = Node::memory().await;
    let options = Options {
        ttl: Some(Duration::from_secs(3600)),
        min_hold: Some(Duration::from_secs(3600)),
        ..Options::default()
    };
    let link = Proxy::to(node.port).await;
    for count in [1, 3] {
        let client = Client::new(&link.url("http")).unwrap();
        let granted = node.metric("grants_total").await + count as f64;
        link.set(Traffic::Delayed(Duration::from_millis(500)));
        let locking = lock_many(&client, count, &options);
        assert!(timeout(Duration::from_millis(200), locking).await.is_err());
        // The releases overtake the acquires.
        link.set(Traffic::Flowing);
        client.flush().await;
        until(async || node.metric("grants_total").await == granted).await;
        assert!(node.list("").await.concat().is_empty());
    }
}

fn waiting(millis: u64) -> Options {
    Options {
        wait: Some(Duration::from_millis(millis)),
        ..Options::default()
    }
}

#[tokio::test]
async fn nobody_overtakes_between_two_slices_or_is_held_up_after_the_last() {
    let node = Node::memory().await;
    let far = Proxy::to(node.port).await;
    far.set(Traffic::Delayed(Duration::from_millis(50)));
    let client = Client::new(&far.url("http")).unwrap();
    node.take("k?mode=shared&ttl=1h").await;

    let writer = client.lock(["k"], waiting(3000));
    let readers = async {
        node.has_waiting("k", 1).await;
        let two_slices_on = Moment::now() + Duration::from_millis(1600);
        while !two_slices_on.has_passed() {
            node.post("k?mode=shared").await.is(409);
            sleep(Duration::from_millis(10)).await;
        }
    };
    let (outcome, ()) = tokio::join!(writer, readers);
    assert_eq!(outcome.err().unwrap().code(), Some(Code::Locked));
    node.take("k?mode=shared").await;

    tokio::select! {
        _ = client.lock(["k"], Options::default()) => panic!("the readers still have it"),
        () = node.has_waiting("k", 1) => {}
    }
    client.flush().await;
    node.take("k?mode=shared").await;
}

#[tokio::test]
async fn a_guard_renews_and_releases_only_the_keys_that_it_picked() {
    let node = Node::memory().await;
    let client = Client::new(&node.url).unwrap();
    let one = Options {
        pick: Some(1),
        ..waiting(0)
    };
    let first = client.lock(["a"], one.clone()).await.unwrap();
    let second = client.lock(["a", "b", "c"], one).await.unwrap();
    assert_eq!(second.held().keys, ["b".parse().unwrap()]);
    second.renewed(second.deadline()).await.unwrap();
    release_all(vec![first, second]).await;
}

#[tokio::test]
async fn a_loss_says_why() {
    let node = Node::memory().await;
    let client = Client::new(&node.url).unwrap();
    let capped = Options {
        max_hold: Some(Duration::from_secs(3)),
        ..Options::default()
    };
    let guard = client.lock(["capped"], capped).await.unwrap();
    assert_eq!(guard.lost().await, Loss::MaxHold);
    assert!(node.is_locked("capped").await, "there is time to stop");
    assert!(answered(&node, "renew").await <= 5.0);

    let guard = client.lock(["k"], Options::default()).await.unwrap();
    let key = &guard.held().keys[0];
    client.force_with(key, None, Some("stuck")).await.unwrap();
    assert_eq!(guard.lost().await, Loss::Ended);
    let ending = guard.ending().unwrap();
    assert_eq!(
        (ending.end, ending.reason.as_deref()),
        (End::Forced, Some("stuck"))
    );
}

#[tokio::test]
async fn it_works_against_version_0_1() {
    let mut command = Command::new(project("target/latchd-0.1.0"));
    let node = Node::launch(command.args(["serve", "--store", "memory"])).await;
    let client = Client::new(&node.url).unwrap();
    let guards = lock_many(&client, 20, &Options::default()).await;
    guards[0].renewed(guards[0].deadline()).await.unwrap();
    let busy = client.lock(["k/0"], waiting(400)).await;
    assert_eq!(busy.err().unwrap().code(), Some(Code::Locked));

    let (next, ()) = tokio::join!(client.lock(["k/0"], Options::default()), async {
        node.has_waiting("k/0", 1).await;
        release_all(guards).await;
    });
    next.unwrap().release().await.unwrap();
}
