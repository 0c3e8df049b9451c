use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde_json::json;

use crate::support::{LEASE, Node, Proxy, Reply, Traffic, until};

pub async fn a_grant_has_the_documented_shape(a: &Node, b: &Node) {
    let grant = a.take("shape/42?ttl=30s&wait=10s&owner=worker-1").await;
    let (lease, fence, expires_at) = (grant.text("lease"), grant.fence(), grant.text("expires_at"));
    let expected = json!({
        "key": "shape/42", "lease": lease, "fence": fence, "mode": "exclusive", "owner": "worker-1", "ttl_ms": 30000,
        "waited_ms": grant.number("waited_ms"), "expires_at": expires_at, "degraded": false,
    });
    assert_eq!(grant.body, expected);
    assert_eq!(
        grant.header("location"),
        format!("/locks/shape/42?lease={lease}")
    );
    assert!(humantime::parse_rfc3339(expires_at).is_ok() && fence < 1 << 53);

    let state = b.get("shape/42").await.is(200).body;
    let holder = &state["holders"][0];
    assert_eq!(
        (&state["locked"], &state["waiting"], &holder["fence"]),
        (&json!(true), &json!(0), &json!(fence))
    );
    assert!(holder["expires_at"] == expires_at && holder["acquired_at"] == holder["renewed_at"]);
    assert!(!state.to_string().contains(lease));
    b.release(&grant).await.is(204);
    assert_eq!(
        a.get("shape/42").await.body,
        json!({"key": "shape/42", "locked": false, "holders": [], "waiting": 0})
    );
}

/// In the classic lock, a loser's GETSET overwrites the winner's value and drops its expiry.
pub async fn a_taken_key_refuses_and_changes_nothing(a: &Node, b: &Node) {
    let grant = a.take("taken?owner=first").await;
    for (query, has_ticket) in [("ttl=1h", false), ("wait=200ms", true)] {
        let refusal = b
            .post(&format!("taken?{query}"))
            .await
            .fails(409, "locked", "taken");
        let holder = &refusal.body["holders"][0];
        assert!(
            holder["owner"] == "first"
                && holder["fence"] == grant.fence()
                && holder["expires_at"] == grant.text("expires_at")
        );
        assert_eq!(
            (refusal.text("key"), refusal.body["ticket"].is_string()),
            ("taken", has_ticket)
        );
        assert!(refusal.header("retry-after").parse::<u32>().unwrap() >= 1);
        assert!(!refusal.body.to_string().contains(grant.text("lease")));
    }
    b.delete(&format!("taken?lease={LEASE}"))
        .await
        .fails(410, "not_held", "taken");
    b.release(&grant).await.is(204);
}

pub async fn a_lost_reply_is_safe_to_repeat(a: &Node, b: &Node) {
    let (proxy, target) = (Proxy::to(a.port).await, format!("lost?lease={LEASE}"));
    proxy.set(Traffic::RepliesLost);
    assert!(
        a.http
            .post(format!("{}/locks/{target}", proxy.url("http")))
            .send()
            .await
            .is_err()
    );
    let holder = b.get("lost").await.body["holders"][0].clone();
    let repeat = b
        .post(&format!("{target}&ttl=1h&owner=other"))
        .await
        .is(200);
    assert!(
        holder["fence"] == repeat.fence()
            && holder["expires_at"] == repeat.text("expires_at")
            && repeat.body["owner"].is_null()
    );
    b.post(&format!("{target}&mode=shared"))
        .await
        .fails(409, "lease_mismatch", "another mode");
    a.delete(&target).await.is(204);
    b.delete(&target).await.is(410);
    assert!(!a.is_locked("lost").await);
}

pub async fn a_late_release_leaves_the_successor_alone(a: &Node, b: &Node) {
    let first = a.take("late?ttl=100ms").await;
    // A caller that never waits gets a dead holder's key too.
    until(async || b.post("late").await.status == 201).await;
    a.release(&first).await.fails(410, "not_held", "expired");
    assert!(a.get("late").await.body["holders"][0]["fence"].as_u64() > Some(first.fence()));
}

pub async fn a_late_renewal_revives_nothing(a: &Node, b: &Node) {
    let first = a.take("revive?ttl=100ms").await;
    b.release(&b.take("revive?wait=30s").await).await.is(204);
    a.renew(&first).await.is(410);
    assert!(!b.is_locked("revive").await);
}

pub async fn renewals_never_add_up_or_shorten(a: &Node, b: &Node) {
    let grant = a.take("renew?ttl=20s").await;
    for node in [a, b].repeat(50) {
        let renewed = node.renew(&grant).await.is(200);
        assert_eq!(
            (renewed.fence(), renewed.number("ttl_ms")),
            (grant.fence(), 20_000)
        );
    }
    let with_ttl = async |ttl| {
        b.patch(&format!("{}&ttl={ttl}", grant.header("location")))
            .await
            .is(200)
    };
    let long = with_ttl("1h").await;
    assert_eq!(
        with_ttl("100ms").await.text("expires_at"),
        long.text("expires_at")
    );
}

pub async fn waiting_does_not_use_up_the_term(a: &Node, b: &Node) {
    let first = a.take("term?ttl=1.5s").await;
    let sent = Instant::now();
    let second = b.take("term?ttl=1s&wait=30s").await;
    let ends = |grant: &Reply| humantime::parse_rfc3339(grant.text("expires_at")).unwrap();
    assert!(
        second.number("ttl_ms") == 1000 && ends(&second) >= ends(&first) + Duration::from_secs(1)
    );
    a.take("term?wait=30s").await;
    assert!(sent.elapsed() >= Duration::from_millis(second.number("waited_ms") + 1000));
}

/// In the classic lock, a timeout under a second rounds to zero.
pub async fn a_term_under_a_second_is_kept(a: &Node, b: &Node) {
    let sent = Instant::now();
    assert_eq!(a.take("brief?ttl=0.4s").await.number("ttl_ms"), 400);
    b.take("brief?wait=30s").await;
    assert!(sent.elapsed() >= Duration::from_millis(400));
}

pub async fn waiters_are_served_in_order_and_tickets_keep_a_place(a: &Node, b: &Node) {
    let mut holder = a.take("order").await;
    let ticket = a
        .post("order?wait=50ms")
        .await
        .is(409)
        .text("ticket")
        .to_string();
    let mut waiters = Vec::new();
    for node in [a, b, b, a, b, a] {
        waiters.push(node.queue("order", "").await);
    }
    waiters.insert(0, b.queue("order", &format!("ticket={ticket}")).await);
    for waiter in waiters {
        b.release(&holder).await.is(204);
        a.post("order").await.is(409);
        let next = waiter.await.unwrap().is(201);
        assert!(next.fence() > holder.fence());
        holder = next;
    }
}

pub async fn a_waiter_that_left_holds_nobody_up(a: &Node, b: &Node) {
    for moment in ["before", "at", "after"].repeat(3) {
        let holder = a.take("leave?wait=30s").await;
        let (leaver, stayer) = (
            b.queue("leave", "ttl=300ms").await,
            a.queue("leave", "").await,
        );
        if moment == "before" {
            leaver.abort();
            a.has_waiting("leave", 1).await;
        }
        let hang_up = async { (moment == "at").then(|| leaver.abort()) };
        tokio::join!(a.release(&holder), hang_up).0.is(204);
        leaver.abort();
        b.release(&stayer.await.unwrap().is(201)).await.is(204);
    }
}

/// The holders' terms are longer than the wait, so a lost wake-up shows as a 409.
pub async fn no_wake_up_is_lost(a: &Node, b: &Node) {
    let mut holder = a.take("wake?ttl=1h").await;
    for (releaser, waiter) in [(a, b), (b, a), (a, a)].repeat(40) {
        holder = tokio::join!(
            releaser.release(&holder),
            waiter.take("wake?ttl=1h&wait=30s")
        )
        .1;
    }
    for node in [a, b].repeat(5) {
        node.take("wake/expiry?ttl=100ms&wait=30s").await;
    }
}

pub async fn force_ends_the_holder_with_that_fence(a: &Node, b: &Node) {
    let stuck = a.take("force").await;
    let waiter = a.queue("force", "").await;
    let by_fence = format!("force?force=true&fence={}", stuck.fence());
    b.delete(&by_fence).await.is(204);
    let successor = waiter.await.unwrap().is(201);
    b.delete(&by_fence).await.fails(410, "not_held", "fence");
    a.renew(&stuck).await.is(410);
    a.renew(&successor).await.is(200);
    for _ in 0..2 {
        b.delete("force?force=true").await.is(204);
        assert!(!a.is_locked("force").await);
    }
}

pub async fn keys_are_compared_byte_for_byte(a: &Node, b: &Node) {
    let longest = "k".repeat(512);
    let keys = [
        "a", "A", "a/b", "a//b", "a/", "/a", "a/../b", "100%", "100%25", "a:queue", "{a}b", "a b",
        "a+b", "a?b#c", "订单", "\u{e9}", "e\u{301}", &longest,
    ];
    for key in keys {
        let grant = a
            .take(&utf8_percent_encode(key, NON_ALPHANUMERIC).to_string())
            .await;
        assert_eq!(grant.text("key"), key);
        assert_eq!(b.renew(&grant).await.is(200).text("key"), key);
    }
    for spelling in ["a/b", "a%2Fb", "a//b", "a/", "%61", "a+b", "订单"] {
        b.post(spelling).await.is(409);
    }
}

pub async fn a_crowd_never_overlaps_and_fences_rise(a: &Node, b: &Node) {
    let (inside, fences) = (Cell::new(false), RefCell::new(Vec::new()));
    let client = async |node: &Node| {
        for _ in 0..5 {
            let grant = node.take("crowd?wait=50s").await;
            assert!(!inside.replace(true), "two holders");
            fences.borrow_mut().push(grant.fence());
            Reply::to(node.request(Method::GET, "/healthz")).await;
            inside.set(false);
            b.release(&grant).await.is(204);
        }
    };
    join_all([a, b].repeat(32).into_iter().map(client)).await;
    // As doubles, which is how jq and JavaScript read them.
    assert!(
        fences.borrow().len() == 320
            && fences
                .borrow()
                .is_sorted_by(|x, y| (*x as f64) < (*y as f64))
    );
}
