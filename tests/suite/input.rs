//! Parameters as people really send them, and errors that name their cause.

use latchd::{api::AcquireParams, http::RawParams};
use reqwest::Method;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{LEASE, Node, Reply};

#[tokio::test]
async fn every_way_of_writing_the_same_parameters_gives_the_same_lock() {
    let node = Node::memory().await;
    let spellings = [
        ("ttl=90s&mode=shared&owner=a+b", ""),
        ("TTL=90S&Mode=SHARED&owner=a%20b&", ""),
        ("", "ttl=1.5m&mode=shared&owner=a b\r\n"),
        ("ttl=90000ms", "ttl=90000ms&mode= shared &owner=a+b&wait=0"),
        (
            "",
            r#"{"ttl": " 90 S", "mode": "Shared", "owner": "a\u0020b", "limit": null, "wait": 0}"#,
        ),
        (
            "owner=a+b",
            "\u{feff}\r\n {\"ttl\":\"1m 30s\",\r\n\"limit\":\"900\"}\r\n",
        ),
    ];
    for (query, body) in spellings {
        let request = node.request(Method::POST, &format!("k?{query}")).body(body);
        let grant = Reply::to(request.header("content-type", "application/x-www-form-urlencoded"))
            .await
            .is(201);
        assert_eq!(
            (
                grant.number("ttl_ms"),
                grant.text("mode"),
                grant.text("owner")
            ),
            (90_000, "shared", "a b")
        );
        node.delete(&format!("k?lease={}%0D%0A", grant.text("lease")))
            .await
            .is(204);
    }
}

#[tokio::test]
async fn bad_input_is_named_and_changes_nothing() {
    let node = Node::memory().await;
    let held = node.take(&format!("held?lease={LEASE}")).await;
    let bad_ttls = [
        ("0", "between 100ms and 30d"),
        ("-1s", "positive"),
        ("30", "needs a unit"),
        ("0.5ms", "between"),
        ("31d", "between"),
        ("1e308s", "unit"),
        ("9223372036854775808", "needs a unit"),
        ("9223372036854775808s", "range"),
        ("18446744073709551615s1000ms", "range"),
        ("1844674407 3709551615s1000ms", "range"),
        ("", "unit"),
        ("99999999999999999999999h", "range"),
        ("1M", "minutes or months"),
        ("1,5s", "unit"),
    ];
    for (ttl, words) in bad_ttls {
        node.post(&format!("k?ttl={ttl}"))
            .await
            .fails(400, "invalid_request", words)
            .fails(400, "invalid_request", "`ttl`");
        node.patch(&format!("held?lease={LEASE}&ttl={ttl}"))
            .await
            .fails(400, "invalid_request", words);
    }
    let (long_key, long_owner) = (
        format!("POST {}", "k".repeat(513)),
        format!("POST k?owner={}", "o".repeat(1025)),
    );
    let requests = [
        ("POST k?tll=1s", "", "`tll` is not a parameter"),
        ("POST k?ttl=1s&ttl=2s", "", "`ttl` is given twice"),
        ("POST k?ttl=1s", r#"{"ttl":"2s"}"#, "`ttl` is given twice"),
        (
            "POST k",
            r#"{"ttl":"1s","ttl":"2s"}"#,
            "`ttl` is given twice",
        ),
        ("POST k", r#"{"ttl":30}"#, "needs a unit"),
        ("POST k", r#"{"ttl":"1s""#, "not valid JSON"),
        ("POST k", r#"{"owner":{}}"#, "`owner` cannot be"),
        ("POST k", r#"{"keys":["k"]}"#, "`keys` is not a parameter"),
        ("POST k?wait=61m", "", "`wait`"),
        ("POST k?min_hold=31d", "", "`min_hold`"),
        ("POST k?lease=short", "", "16 to 128"),
        ("POST k?mode=read", "", "`exclusive` or `shared`"),
        ("POST k?limit=0", "", "`limit`"),
        ("POST k?limit=1.5", "", "`limit`"),
        ("POST k?limit=2&mode=exclusive", "", "cannot go with"),
        ("POST k?pick=1", "", "`pick` chooses among `keys`"),
        (
            "POST /locks?pick=2",
            r#"{"keys":["k","k"]}"#,
            "`pick` must be",
        ),
        ("POST k?weight=1", "", "`weight` counts towards a `limit`"),
        ("POST k?weight=3&limit=2", "", "`weight` must be"),
        ("POST k?priority=-1001", "", "`priority` must be"),
        ("POST k?priority=high", "", "`priority`"),
        ("POST k?max_hold=0", "", "`max_hold`"),
        (
            "DELETE held?reason=why&lease=0123456789abcdef",
            "",
            "`force=true`",
        ),
        ("GET /history?at=2027-01-02T14:02:00", "", "a zone"),
        ("GET /history?key=k&prefix=k", "", "only one"),
        ("POST k?fail_open=maybe", "", "`fail_open`"),
        ("POST k?ticket=x", "", "`ticket`"),
        ("POST k?ticket=0", "", "`ticket`"),
        ("POST k?owner=%FF", "", "UTF-8"),
        (&long_owner, "", "1024"),
        (&long_key, "", "512"),
        ("POST k%0A", "", "control character"),
        ("POST %FF", "", "UTF-8"),
        ("POST /locks/", "", "empty"),
        ("POST /locks", "", "`keys` is missing"),
        ("POST /locks", r#"{"keys":[]}"#, "`keys` is empty"),
        ("POST /locks", r#"{"keys":"k"}"#, "JSON array"),
        ("POST /locks", r#"{"keys":["k",".."]}"#, "`keys[1]`"),
        ("PATCH held", "", "`lease` is missing"),
        ("DELETE held", "", "`lease` is missing"),
        (
            "DELETE held?force=true&lease=lease-0123456789",
            "",
            "give one of them",
        ),
        ("DELETE held?fence=1", "", "`force=true`"),
        ("DELETE held?force=true&fence=9007199254740992", "", "2^53"),
        (
            "DELETE held?lease=lease-0123456789&min_hold=1s",
            "",
            "`min_hold`",
        ),
        ("DELETE held?lease-0123456789", "", "`lease-…`"),
        ("GET held?lease=x", "", "takes `waiters`"),
        ("GET /locks?page_size=1001", "", "`page_size`"),
        ("GET /locks?cursor=nonsense", "", "`cursor`"),
        ("GET /events?key=a&prefix=b", "", "only one"),
    ];
    for (line, body, words) in requests {
        let (method, target) = line.split_once(' ').unwrap();
        Reply::to(node.request(method.parse().unwrap(), target).body(body))
            .await
            .fails(400, "invalid_request", words);
    }
    assert_eq!(node.list("").await.concat(), ["held"]);
    assert_eq!(
        node.get("held").await.body["holders"][0]["expires_at"],
        held.text("expires_at")
    );
}

#[tokio::test]
async fn a_cursor_serves_its_own_list_on_any_node_and_no_other() {
    let (node, other) = (Node::memory().await, Node::memory().await);
    for key in ["a/1", "a/2", "a/3", "b/1"] {
        node.take(key).await;
        other.take(key).await;
    }
    let first = node.get("/locks?prefix=a/&page_size=1").await.is(200);
    let cursor = first.text("cursor");
    for query in ["prefix=b/", "prefix=a", "", "prefix=a/&contended=true"] {
        node.get(&format!("/locks?cursor={cursor}&{query}"))
            .await
            .fails(400, "invalid_request", "`cursor`");
    }
    let rest = other
        .get(&format!("/locks?cursor={cursor}&prefix=a/&contended=false"))
        .await
        .is(200);
    assert_eq!(rest.body["locks"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn the_frameworks_own_errors_are_problems_too() {
    let node = Node::memory().await;
    node.get("/lock/a").await.fails(404, "not_found", "/locks/");
    node.get("/docs/nothing.js")
        .await
        .fails(404, "not_found", "/docs");
    for target in ["a", "/locks", "/healthz", "/", "/openapi.json"] {
        let refusal = Reply::to(node.request(Method::PUT, target)).await.fails(
            405,
            "method_not_allowed",
            "Allow",
        );
        assert!(refusal.header("allow").contains("GET"));
    }
    let huge = format!("GET /locks/{} HTTP/1.1", "k".repeat(70_000));
    for (line, code) in [
        ("POST /locks/a b HTTP/1.1", "invalid_request"),
        ("POST /locks/.. HTTP/1.1", "invalid_request"),
        (&huge, "too_large"),
    ] {
        let (mut socket, mut reply) = (
            TcpStream::connect(("127.0.0.1", node.port)).await.unwrap(),
            String::new(),
        );
        socket
            .write_all(format!("{line}\r\nconnection: close\r\n\r\n").as_bytes())
            .await
            .unwrap();
        socket.read_to_string(&mut reply).await.unwrap();
        assert!(
            reply.contains("application/problem+json") && reply.contains(code),
            "{reply}"
        );
    }
}

#[test]
fn a_flood_of_names_is_refused_early() {
    let query: String = (0..100_000).map(|n| format!("n{n}=1&")).collect();
    let error = RawParams::gather(&query, b"")
        .and_then(|params| params.parse::<AcquireParams>())
        .unwrap_err();
    assert!(error.0.contains("more parameters than any route takes"));
}
