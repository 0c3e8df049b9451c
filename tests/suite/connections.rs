//! Connections that are slow, idle, too many, or end badly.

use std::process::Command;

use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::support::{Node, PATIENCE, binary, project, run, tls, until};

pub async fn connect(node: &Node, first_bytes: &str) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", node.port)).await.unwrap();
    socket.write_all(first_bytes.as_bytes()).await.unwrap();
    socket
}

/// Makes a new connection for each request.
fn unpooled_client() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy();
    builder.pool_max_idle_per_host(0).build().unwrap()
}

async fn read_to_end(mut socket: TcpStream) -> String {
    let mut text = String::new();
    let reading = timeout(PATIENCE, socket.read_to_string(&mut text));
    reading.await.unwrap().unwrap();
    text
}

#[tokio::test]
async fn slow_clients_are_cut_off_but_long_waits_are_not() {
    let node = Node::start(&[
        "--store",
        "memory",
        "--header-timeout",
        "500ms",
        "--body-timeout",
        "500ms",
    ])
    .await;
    let holder = node.take("k").await;
    let waiter = node.queue("k", "").await;
    for (start, reply) in [
        ("", ""),
        ("PRI * ", ""),
        ("POST /locks/a HTTP/1.1\r\nho", ""),
        (
            "POST /locks/a HTTP/1.1\r\ncontent-length: 9\r\n\r\nttl",
            "--body-timeout",
        ),
    ] {
        let text = read_to_end(connect(&node, start).await).await;
        assert!(text.contains(reply), "{text}");
    }
    assert!(!node.is_locked("a").await);
    node.release(&holder).await.is(204);
    waiter.await.unwrap().is(201);
}

/// Python's asyncio closes like this, and keeps the socket open until the server has answered.
#[tokio::test]
async fn a_waiter_that_ends_only_its_tls_session_leaves_the_queue() {
    let files = tls::certificates();
    let node = Node::secure(&files).await;
    node.take("k?ttl=5m").await;
    let mut waiter = tls::handshake(connect(&node, "").await, &files.ca).await;
    waiter
        .write_all(b"POST /locks/k?wait=5m HTTP/1.1\r\n\r\n")
        .await
        .unwrap();
    node.has_waiting("k", 1).await;
    waiter.get_mut().1.send_close_notify();
    waiter.flush().await.unwrap();
    node.has_waiting("k", 0).await;
}

/// Asks for `/healthz`, and reads the whole reply.
async fn probe(socket: &mut TcpStream) {
    socket
        .write_all(b"GET /healthz HTTP/1.1\r\n\r\n")
        .await
        .unwrap();
    let mut reply = Vec::new();
    while !reply.ends_with(b"}\n") {
        assert_ne!(
            socket.read_buf(&mut reply).await.unwrap(),
            0,
            "it was closed"
        );
    }
}

/// A connection that has made one request.
async fn idle(node: &Node) -> TcpStream {
    let mut socket = connect(node, "").await;
    probe(&mut socket).await;
    socket
}

#[tokio::test]
async fn the_header_timeout_counts_from_a_requests_first_byte() {
    let node = Node::start(&["--store", "memory", "--header-timeout", "1s"]).await;
    let mut quiet = idle(&node).await;
    // Each of these takes a whole timeout, which `quiet` sits through.
    for start in ["G", "GET /healthz HTTP/1.1\r\n"] {
        let mut slow = idle(&node).await;
        slow.write_all(start.as_bytes()).await.unwrap();
        assert_eq!(read_to_end(slow).await, "");
    }
    probe(&mut quiet).await;

    // More bytes earn no more time.
    quiet.write_all(b"GET /").await.unwrap();
    until(async || quiet.write_all(b"a").await.is_err()).await;
}

#[tokio::test]
async fn the_idle_timeout_spares_waiters_and_streams() {
    let node = Node::start(&["--store", "memory", "--idle-timeout", "500ms"]).await;
    let holder = node.take("k?ttl=1h").await;
    let (waiter, mut events) = (node.queue("k", "").await, node.events("").await);
    for _ in 0..2 {
        assert_eq!(read_to_end(idle(&node).await).await, "");
    }
    node.release(&holder).await.is(204);
    waiter.await.unwrap().is(201);
    events.expect("released").await;
}

#[tokio::test]
async fn idle_connections_give_way_at_the_limit() {
    let mut node = Node::start(&["--store", "memory", "--max-connections", "20"]).await;
    node.http = unpooled_client();
    let holder = node.take("mine?ttl=1h").await;
    node.take("hot?ttl=1h").await;
    let waiter = node.queue("hot", "").await;
    let mut idlers = Vec::new();
    for _ in 0..40 {
        idlers.push(idle(&node).await);
    }
    node.renew(&holder).await.is(200);
    until(async || node.post("new").await.status == 201).await;
    node.release(&holder).await.is(204);
    assert!(!waiter.is_finished());
}

#[tokio::test]
async fn with_no_descriptors_left_holders_still_renew_and_release() {
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"ulimit -n 128; exec "$@""#, "sh"])
        .arg(binary())
        .args(["serve", "--store", "memory"]);
    let mut node = Node::launch(&mut command).await;
    node.http = unpooled_client();
    let (holder, _blocker) = (node.take("mine").await, node.take("hot?ttl=1h").await);
    let flood =
        join_all((0..300).map(|_| connect(&node, "POST /locks/hot?wait=1h HTTP/1.1\r\n\r\n")))
            .await;
    node.post("new")
        .await
        .fails(429, "limit_reached", "ulimit -n");
    node.renew(&holder).await.is(200);
    node.release(&holder).await.is(204);
    drop(flood);
    until(async || node.post("new").await.status == 201).await;
}

#[tokio::test]
async fn a_waiter_that_hangs_up_leaves_the_queue_whatever_it_sent_last() {
    const WAITER: &str = "POST /locks/k?wait=1h HTTP/1.1\r\n\r\n";
    let node = Node::memory().await;
    let holder = node.take("k?ttl=1h").await;
    let pipelined = "GET /healthz HTTP/1.1\r\n\r\n";
    for stray in ["\r\n", "junk", pipelined, &pipelined.repeat(1000)] {
        for (with_request, later) in [(stray, ""), ("", stray), (stray, stray)] {
            let mut socket = connect(&node, &format!("{WAITER}{with_request}")).await;
            node.has_waiting("k", 1).await;
            socket.write_all(later.as_bytes()).await.unwrap();
            drop(socket);
            node.has_waiting("k", 0).await;
        }
    }

    // A hang-up could not get past so many bytes, so the server does not wait for one.
    let mut flooder = connect(&node, WAITER).await;
    node.has_waiting("k", 1).await;
    let flood = pipelined.repeat(1 << 20);
    let flooding = timeout(PATIENCE, flooder.write_all(flood.as_bytes()));
    flooding.await.unwrap().unwrap_err();
    node.has_waiting("k", 0).await;

    node.release(&holder).await.is(204);
    assert!(!node.is_locked("k").await);
}

#[tokio::test]
async fn a_waiter_that_stays_gets_its_grant_and_then_its_pipelined_reply() {
    let node = Node::memory().await;
    node.take("k?ttl=1s").await;
    let requests = "POST /locks/k?wait=1m HTTP/1.1\r\n\r\n\r\n\
        GET /healthz HTTP/1.1\r\nconnection: close\r\n\r\n";
    let replies = read_to_end(connect(&node, requests).await).await;
    assert!(
        replies.starts_with("HTTP/1.1 201") && replies.contains("HTTP/1.1 200"),
        "{replies}"
    );
}

#[tokio::test]
async fn a_client_that_sends_everything_before_it_reads_gets_its_refusal() {
    let node = Node::start(&["--store", "memory", "--token", "secret"]).await;
    let mut python = Command::new("python3");
    python.arg(project("tests/scripts/large_requests.py"));
    run(python.arg(node.port.to_string())).await.ok();
}

#[tokio::test]
async fn a_refused_body_is_not_taken_in_for_ever() {
    let node = Node::start(&["--store", "memory", "--body-timeout", "1h"]).await;
    let head = "POST /locks/k HTTP/1.1\r\ncontent-length: 1000000000000\r\n\r\n";
    let mut socket = connect(&node, head).await;
    let mut gibibyte = tokio::io::repeat(b' ').take(1 << 30);
    tokio::io::copy(&mut gibibyte, &mut socket)
        .await
        .unwrap_err();
}
