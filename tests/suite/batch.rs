//! `POST /batch`.

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::{LEASE, Node, Reply};

async fn send(node: &Node, body: impl ToString) -> Reply {
    Reply::to(node.request(Method::POST, "/batch").body(body.to_string())).await
}

/// The replies, which must have these statuses.
async fn replies(node: &Node, calls: Value, statuses: &[u64]) -> Vec<Value> {
    let body = send(node, calls).await.is(200).body;
    let replies = body.as_array().unwrap();
    let found: Vec<_> = replies.iter().map(|reply| &reply["status"]).collect();
    assert_eq!(json!(found), json!(statuses), "{body}");
    replies.iter().map(|reply| reply["body"].clone()).collect()
}

#[tokio::test]
async fn calls_take_effect_in_order_and_are_answered_like_requests() {
    let node = Node::memory().await;
    let calls = json!([
        {"op": "acquire", "key": "a", "lease": LEASE},
        {"op": "acquire", "key": "a", "lease": LEASE},
        {"op": "acquire", "key": "a", "wait": 0},
        {"op": "renew", "key": "a", "lease": LEASE, "ttl": "1h"},
        {"op": "release", "key": "a", "lease": LEASE},
        {"op": "renew", "key": "a", "lease": LEASE},
        {"OP": " Acquire ", "keys": ["a", "b", "a"], "ttl": null},
        {"op": "release", "key": "b", "force": true},
        {"op": "acquire", "key": "b"},
    ]);
    let bodies = replies(&node, calls, &[201, 200, 409, 200, 204, 410, 201, 204, 201]).await;
    assert_eq!(bodies[1]["fence"], bodies[0]["fence"]);
    assert_eq!(bodies[2]["code"], "locked");
    assert!(bodies[3]["ttl_ms"].as_u64().unwrap() > 3_000_000);
    assert_eq!(bodies[4], Value::Null);
    assert_eq!(bodies[6]["keys"], json!(["a", "b"]));
    assert!(bodies[6]["fences"]["a"].as_u64() > bodies[0]["fence"].as_u64());
    node.process.says("force").await;
    let counted = r#"requests_total{operation="acquire",outcome="ok"}"#;
    assert_eq!(node.metric(counted).await, 4.0);
}

#[tokio::test]
async fn a_bad_call_fails_alone() {
    let node = Node::start(&["--store", "memory", "--max-keys", "2"]).await;
    let faults = [
        (json!(7), 400, "JSON object"),
        (json!({"key": "k"}), 400, "`op`"),
        (json!({"op": "inspect", "key": "k"}), 400, "`op`"),
        (json!({"op": "acquire"}), 400, "`key` or `keys`"),
        (
            json!({"op": "acquire", "key": "k", "keys": ["k"]}),
            400,
            "`key` or `keys`",
        ),
        (json!({"op": "acquire", "key": ""}), 400, "1 to 512"),
        (json!({"op": "acquire", "key": ["k"]}), 400, "array"),
        (json!({"op": "acquire", "key": "k", "ttl": 5}), 400, "unit"),
        (
            json!({"op": "acquire", "key": "k", "tll": "5s"}),
            400,
            "`tll`",
        ),
        (
            json!({"op": "acquire", "key": "k", "wait": "1s"}),
            400,
            "cannot `wait`",
        ),
        (json!({"op": "renew", "key": "k"}), 400, "`lease`"),
        (
            json!({"op": "acquire", "keys": ["k", "l", "m"]}),
            413,
            "--max-keys",
        ),
    ];
    for (number, (call, status, words)) in faults.into_iter().enumerate() {
        let good = |side| json!({"op": "acquire", "key": format!("{side}/{number}")});
        let calls = json!([good("before"), call, good("after")]);
        let problem = &replies(&node, calls, &[201, status, 201]).await[1];
        assert!(
            problem["detail"].as_str().unwrap().contains(words),
            "{problem}"
        );
    }
    assert!(!node.is_locked("k").await);
}

#[tokio::test]
async fn a_batch_is_an_array_of_up_to_a_thousand_calls() {
    let node = Node::memory().await;
    let reader = json!({"op": "acquire", "key": "k", "mode": "shared"});
    send(&node, json!(vec![&reader; 1001]))
        .await
        .fails(413, "too_large", "1000");
    for body in ["", "[", "{}", &format!("{LEASE:?}")] {
        let problem = send(&node, body)
            .await
            .fails(400, "invalid_request", "JSON array");
        assert!(!problem.text("detail").contains(LEASE));
    }
    node.post("/batch?ttl=1s")
        .await
        .fails(400, "invalid_request", "query");
    assert!(!node.is_locked("k").await);

    assert_eq!(send(&node, "\u{feff} []\r\n").await.is(200).body, json!([]));
    replies(&node, json!(vec![&reader; 1000]), &[201; 1000]).await;
    let refused = replies(&node, json!([{"op": "acquire", "key": "k"}]), &[409]).await;
    assert_eq!(refused[0]["holders"].as_array().unwrap().len(), 10);
}

#[tokio::test]
async fn each_call_needs_its_own_rights() {
    let file = NamedTempFile::new().unwrap();
    let token = "[[token]]\nname = 'shop'\nsecret = 's'\nrole = 'lock'\nprefixes = ['shop/']";
    std::fs::write(&file, token).unwrap();
    let path = file.path().to_str().unwrap();
    let mut node = Node::start(&["--store", "memory", "--auth-file", path]).await;
    let calls = json!([
        {"op": "acquire", "key": "shop/1", "lease": LEASE},
        {"op": "acquire", "key": "bank/1"},
        {"op": "acquire", "keys": ["shop/2", "bank/1"]},
        {"op": "renew", "key": "bank/1", "lease": LEASE},
        {"op": "release", "key": "bank/1", "lease": LEASE},
        {"op": "release", "key": "shop/1", "force": true},
    ]);
    send(&node, &calls).await.is(401);
    node.token = Some("s");
    replies(&node, calls, &[201, 403, 403, 403, 403, 403]).await;
    assert_eq!(node.list("").await.concat(), ["shop/1"]);
}
