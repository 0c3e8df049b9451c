use std::collections::BTreeSet;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::support::{LEASE, Node, Reply, until};

async fn waiters(node: &Node, key: &str) -> Vec<Value> {
    let state = node.get(&format!("{key}?waiters=true")).await.is(200);
    let waiters = state.body["waiters"].as_array().unwrap().iter();
    waiters.map(|waiter| waiter["owner"].clone()).collect()
}

fn ask(node: &Node, body: Value) -> JoinHandle<Reply> {
    tokio::spawn(Reply::to(node.request(Method::POST, "/locks").json(&body)))
}

fn pool(name: &str) -> Vec<String> {
    (1..=4).map(|number| format!("{name}/{number}")).collect()
}

pub async fn a_pool_gives_the_earliest_free_keys(a: &Node, b: &Node) {
    let pick = |count| json!({"keys": pool("env"), "pick": count});
    let first = a.set(Method::POST, pick(1)).await.is(201);
    assert_eq!(first.body["keys"], json!(["env/1"]));
    let mut named = pick(2);
    named["lease"] = LEASE.into();
    let second = b.set(Method::POST, named.clone()).await.is(201);
    assert_eq!(second.body["keys"], json!(["env/2", "env/3"]));
    b.release(&first).await.is(204);
    assert_eq!(
        a.set(Method::POST, named).await.is(200).body["fences"],
        second.body["fences"]
    );
    a.set(Method::POST, pick(3)).await.is(409);

    a.take("env/1").await;
    let waiter = ask(b, json!({"keys": pool("env"), "pick": 2, "wait": "50s"}));
    a.has_waiting("env/3", 1).await;
    a.delete(&format!("env/3?lease={LEASE}")).await.is(204);
    assert_eq!(
        waiter.await.unwrap().is(201).body["keys"],
        json!(["env/3", "env/4"])
    );
    until(async || a.waiting("env/1").await == 0).await;
}

pub async fn picks_at_one_moment_share_out_the_pool(a: &Node, b: &Node) {
    let picks =
        [a, b, a, b].map(|node| node.set(Method::POST, json!({"keys": pool("rush"), "pick": 1})));
    let grants = join_all(picks).await.into_iter().map(|grant| grant.is(201));
    let keys: BTreeSet<_> = grants.map(|grant| grant.body["keys"].to_string()).collect();
    assert_eq!(keys.len(), 4);
}

pub async fn a_pick_finds_the_keys_that_another_node_has_left(a: &Node, b: &Node) {
    let keys: Vec<_> = (0..40).map(|number| format!("dense/{number}")).collect();
    a.set(Method::POST, json!({"keys": keys[..38]}))
        .await
        .is(201);
    let picked = b
        .set(Method::POST, json!({"keys": keys, "pick": 2}))
        .await
        .is(201);
    assert_eq!(picked.body["keys"], json!(keys[38..]));
    b.set(Method::POST, json!({"keys": keys, "pick": 1}))
        .await
        .is(409);
}

pub async fn waiters_are_shown_and_served_by_priority(a: &Node, b: &Node) {
    let mut holder = a.take("ranked").await;
    let last = a.queue("ranked", "owner=last&priority=-1").await;
    let third = b.queue("ranked", "owner=third").await;
    let first = b.queue("ranked", "owner=first&priority=1000").await;
    let second = a.queue("ranked", "owner=second&priority=1000").await;
    for node in [a, b] {
        assert_eq!(
            waiters(node, "ranked").await,
            ["first", "second", "third", "last"]
        );
    }
    for next in [first, second, third, last] {
        a.release(&holder).await.is(204);
        holder = next.await.unwrap().is(201);
    }
}

pub async fn a_waiter_can_be_superseded_or_withdrawn(a: &Node, b: &Node) {
    let holder = a.take("out/1").await;
    let newest = |owner| json!({"keys": pool("out"), "wait": "50s", "supersede": true, "owner": owner, "lease": LEASE});
    let old = a.queue("out/1", "supersede=true").await;
    let plain = a.queue("out/1", "owner=plain").await;
    let set = ask(b, newest("set"));
    old.await.unwrap().fails(409, "superseded", "out/1");
    until(async || waiters(a, "out/1").await == ["plain", "set"]).await;

    a.delete("out/1?lease=never-was-in-the-queue").await.is(410);
    a.set(Method::DELETE, json!({"keys": pool("out"), "lease": LEASE}))
        .await
        .is(204);
    set.await.unwrap().fails(409, "withdrawn", "released");
    b.release(&holder).await.is(204);
    plain.await.unwrap().is(201);
}

pub async fn only_a_real_ticket_earns_an_earlier_place(a: &Node, b: &Node) {
    let (holder, _) = (a.take("sealed").await, a.take("sealed-too").await);
    let ticket_for = async |key| {
        a.post(&format!("{key}?wait=1ms"))
            .await
            .is(409)
            .text("ticket")
            .to_string()
    };
    let (real, foreign) = (ticket_for("sealed").await, ticket_for("sealed-too").await);
    let (number, seal) = real.split_once('-').unwrap();
    let earlier = format!("{}-{seal}", number.parse::<u64>().unwrap() - 1);
    let mut queued = vec![a.queue("sealed", "owner=honest").await];
    for ticket in [number, &earlier, &foreign] {
        queued.push(
            b.queue("sealed", &format!("owner=cheat&ticket={ticket}"))
                .await,
        );
    }
    let back = b
        .queue("sealed", &format!("owner=back&ticket={real}"))
        .await;
    assert_eq!(
        waiters(a, "sealed").await,
        ["back", "honest", "cheat", "cheat", "cheat"]
    );
    a.release(&holder).await.is(204);
    back.await.unwrap().is(201);
}

pub async fn a_holder_counts_as_its_weight(a: &Node, b: &Node) {
    let heavy = a.take("cores?limit=4&weight=3").await;
    b.post("cores?limit=4&weight=2").await.is(409);
    b.take("cores?limit=4").await;
    let shown = b.get("cores").await.body["holders"][0].clone();
    assert!(shown["weight"] == 3 && shown["limit"] == 4 && shown["ended"] == false);
    let waiter = b.queue("cores", "limit=4&weight=2").await;
    a.release(&heavy).await.is(204);
    waiter.await.unwrap().is(201);
}
