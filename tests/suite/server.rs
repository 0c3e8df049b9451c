//! The server around the locks: shutdown, limits, protocols, metrics and logs.

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

use crate::{
    connections::connect,
    support::{LEASE, Node, Reply, nodes, run, tls, until},
};

#[tokio::test]
async fn sigterm_answers_waiters_ends_streams_and_keeps_leases() {
    let folder = TempDir::new().unwrap();
    let [mut node] = nodes(&format!("file:{}", folder.path().display())).await;
    let (grant, mut events) = (node.take("k?ttl=1h").await, node.events("").await);
    let waiters =
        [(); 100].map(|()| tokio::spawn(Reply::to(node.request(Method::POST, "k?wait=1m"))));
    node.has_waiting("k", 100).await;
    let _stalled = connect(&node, "POST /locks/x HTTP/1.1\r\n").await;
    node.process.signal(Signal::SIGTERM);
    for waiter in waiters {
        assert!(
            waiter
                .await
                .unwrap()
                .fails(503, "shutting_down", "another")
                .body["ticket"]
                .is_string()
        );
    }
    assert!(events.next().await.is_none());
    node.process.ended().await.ok();
    node.restart().await;
    assert_eq!(node.renew(&grant).await.is(200).fence(), grant.fence());
}

#[tokio::test]
async fn each_limit_refuses_clearly_and_spares_holders() {
    let limits = "--store memory --max-keys 2 --max-holders 2 --max-waiters 1 --max-leases 4 --max-streams 1 --max-body 100";
    let node = Node::start(&limits.split(' ').collect::<Vec<_>>()).await;
    node.set(Method::POST, json!({"keys": ["a", "b", "c"]}))
        .await
        .fails(413, "too_large", "--max-keys");
    Reply::to(node.request(Method::POST, "k").body(" ".repeat(101)))
        .await
        .fails(413, "too_large", "--max-body");
    let mut chunked = connect(
        &node,
        &format!(
            "POST /locks/k HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n65\r\n{:101}\r\n",
            ""
        ),
    )
    .await;
    let mut status_line = [0; 12];
    chunked.read_exact(&mut status_line).await.unwrap();
    assert_eq!(&status_line, b"HTTP/1.1 413");

    let readers = [
        node.take("r?mode=shared").await,
        node.take("r?mode=shared").await,
    ];
    node.post("r?mode=shared&wait=1m")
        .await
        .fails(429, "limit_reached", "--max-holders");
    let waiter = node.queue("r", "").await;
    assert_eq!(
        node.post("r?wait=1m")
            .await
            .fails(429, "limit_reached", "--max-waiters")
            .header("retry-after"),
        "1"
    );
    node.set(Method::POST, json!({"keys": ["a", "b"], "lease": LEASE}))
        .await
        .is(201);
    node.post("c")
        .await
        .fails(429, "limit_reached", "--max-leases");
    node.post(&format!("a?lease={LEASE}")).await.is(200);
    let stream = node.events("").await;
    node.get("/events")
        .await
        .fails(429, "limit_reached", "--max-streams");

    for reader in &readers {
        node.renew(reader).await.is(200);
        node.release(reader).await.is(204);
    }
    waiter.await.unwrap().is(201);
    node.take("c").await;
    drop(stream);
    until(async || {
        node.request(Method::GET, "/events")
            .send()
            .await
            .unwrap()
            .status()
            == 200
    })
    .await;
}

#[tokio::test]
async fn a_stream_that_is_not_read_lags_and_holds_nobody_up() {
    let node = Node::memory().await;
    let mut events = node.events("").await;
    let body = json!({"keys": (0..1000).map(|n| n.to_string()).collect::<Vec<_>>(), "lease": LEASE, "owner": "o".repeat(1000)});
    for _ in 0..25 {
        node.set(Method::POST, body.clone()).await.is(201);
        node.set(
            Method::DELETE,
            json!({"keys": body["keys"], "lease": LEASE}),
        )
        .await
        .is(204);
    }
    // The kernel can make room at any time, so more of the flood, and another lag, can follow a lag.
    loop {
        let (name, data) = events.next().await.unwrap();
        if name == "lagged" {
            node.take("after?mode=shared").await;
        } else if data["key"] == "after" {
            assert_eq!(name, "acquired");
            break;
        }
    }
}

#[tokio::test]
async fn https_and_http2_carry_a_thousand_waiters_on_one_connection() {
    let files = tls::certificates();
    let secure = Node::secure(&files).await;
    let mut plain = Node::memory().await;
    plain.http = reqwest::Client::builder()
        .no_proxy()
        .http2_prior_knowledge()
        .build()
        .unwrap();
    for node in [&secure, &plain] {
        assert_eq!(
            node.request(Method::POST, "k")
                .send()
                .await
                .unwrap()
                .version(),
            reqwest::Version::HTTP_2
        );
        let waiters = [(); 1000]
            .map(|()| tokio::spawn(Reply::try_to(node.request(Method::POST, "k?wait=1m"))));
        node.has_waiting("k", 1000).await;
        waiters.iter().for_each(tokio::task::JoinHandle::abort);
        node.has_waiting("k", 0).await;
    }
    assert!(
        run(&mut secure.cli(&["status", "k", "--ca", &files.ca]))
            .await
            .ok()
            .contains("exclusive")
    );
    run(&mut secure.cli(&["status", "k"]))
        .await
        .fails(69, "certificate");
}

#[tokio::test]
async fn metrics_and_logs_tell_what_happened_and_no_secret() {
    let mut node = Node::start(&[
        "--store",
        "memory",
        "--token",
        "top-secret",
        "--log-format",
        "json",
        "--log-level",
        "debug",
    ])
    .await;
    node.token = Some("top-secret");
    node.take("private-key?ttl=100ms").await;
    let grant = node
        .take(&format!("private-key?wait=30s&lease={LEASE}"))
        .await;
    node.post("private-key").await.is(409);
    node.renew(&grant).await.is(200);
    let _waiter = node.queue("private-key", "").await;
    let force = Reply::to(
        node.request(Method::DELETE, "private-key?force=true")
            .header("x-request-id", "mine"),
    )
    .await;
    assert_eq!(force.header("x-request-id"), "mine");
    for (name, value) in [
        (
            r#"requests_total{operation="acquire",outcome="locked"}"#,
            1.0,
        ),
        ("grants_total", 3.0),
        ("expiries_total", 1.0),
        ("forces_total", 1.0),
        ("leases", 1.0),
        ("waiters", 0.0),
        ("store_up", 1.0),
        ("hold_seconds_count", 2.0),
    ] {
        assert_eq!(node.metric(name).await, value, "{name}");
    }
    assert!(
        !node
            .get("/metrics")
            .await
            .body
            .to_string()
            .contains("private-key")
    );

    let log = node.process.stderr();
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let forces: Vec<_> = lines
        .iter()
        .filter(|line| line["message"] == "force")
        .collect();
    assert!(
        forces.len() == 1 && forces[0]["token"] == "--token" && forces[0]["request_id"] == "mine",
        "{forces:?}"
    );
    assert!(
        lines
            .iter()
            .any(|line| line["request_id"] == grant.header("x-request-id"))
    );
    assert!(!log.contains(LEASE) && !log.contains("top-secret"));

    let quiet = Node::memory().await;
    quiet.release(&quiet.take("k").await).await.is(204);
    assert_eq!(quiet.process.stderr().lines().count(), 1);
}

#[tokio::test]
async fn the_example_alerts_name_real_metrics() {
    let rules = crate::support::project("deploy/alerts.yaml");
    let metrics = Node::memory().await.get("/metrics").await.body.to_string();
    for word in std::fs::read_to_string(rules)
        .unwrap()
        .split(|c: char| !c.is_alphanumeric() && c != '_')
    {
        assert!(
            !word.starts_with("latchd_") || metrics.contains(word),
            "{word}"
        );
    }
}

#[tokio::test]
async fn the_longest_hold_is_that_of_the_oldest_lease() {
    let node = Node::memory().await;
    let oldest = node.take("k").await;
    until(async || node.metric("longest_hold_seconds").await >= 1.0).await;
    node.release(&oldest).await.is(204);
    until(async || node.metric("longest_hold_seconds").await == 0.0).await;
}
