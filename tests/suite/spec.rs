//! The OpenAPI document: current, true to the server, and usable by generators.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{LEASE, Node, Reply, assert_matches_file, latchd, project, run};

fn python_tool(name: &str) -> Command {
    Command::new(project("target/venv/bin").join(name))
}

#[tokio::test]
async fn the_committed_document_is_the_one_that_is_served() {
    let printed = run(&mut latchd(&["openapi"])).await.ok();
    assert_matches_file(&project("openapi/openapi.json"), &printed);
    assert_eq!(
        Node::memory().await.get("/openapi.json").await.body,
        serde_json::from_str::<Value>(&printed).unwrap()
    );
}

#[tokio::test]
async fn schemathesis_finds_no_server_error_and_no_mismatch() {
    let (node, folder) = (
        Node::start(&["--store", "memory", "--max-waiters", "0"]).await,
        TempDir::new().unwrap(),
    );
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,\
                  response_schema_conformance,unsupported_method";
    let mut schemathesis = python_tool("schemathesis");
    // An event stream has no end to wait for.
    schemathesis.args([
        "run",
        &format!("{}/openapi.json", node.url),
        "--checks",
        checks,
        "--exclude-path",
        "/events",
    ]);
    run(schemathesis
        .args(["--seed", "7340", "--max-examples", "40"])
        .current_dir(&folder))
    .await
    .ok();
    assert!(node.metric("grants_total").await > 0.0);
}

#[tokio::test]
async fn a_generated_client_acquires_renews_and_releases() {
    let (node, folder) = (Node::memory().await, TempDir::new().unwrap());
    let mut generator = python_tool("openapi-python-client");
    generator
        .args([
            "generate",
            "--meta",
            "none",
            "--fail-on-warning",
            "--config",
        ])
        .arg(project("tests/scripts/generator.json"));
    run(generator
        .arg("--path")
        .arg(project("openapi/openapi.json"))
        .current_dir(&folder))
    .await
    .ok();
    run(python_tool("python")
        .arg(project("tests/scripts/generated_client.py"))
        .arg(&node.url)
        .env("PYTHONPATH", folder.path()))
    .await
    .ok();
    assert_eq!(node.metric("grants_total").await, 3.0);
}

/// The names of the members, at every depth.
fn shape(value: &Value) -> Value {
    match value {
        Value::Object(members) => {
            let member_shape = |(name, member): (&String, _)| (name.clone(), shape(member));
            members.iter().map(member_shape).collect()
        }
        Value::Array(items) => items.iter().take(1).map(shape).collect(),
        _ => Value::Null,
    }
}

#[tokio::test]
async fn the_examples_of_replies_are_like_real_ones() {
    let mut node = Node::start(&["--store", "memory", "--token", "secret"]).await;
    let document = node.get("/openapi.json").await.body;
    let example_in = |response: &Value| {
        let content = response["content"].as_object()?.values().next()?;
        let schema = content["schema"]["$ref"].as_str().unwrap_or("#/none");
        let of_schema = || document.pointer(&schema[1..])?.get("example");
        content.get("example").or_else(of_schema).cloned()
    };
    let operations = document["paths"].as_object().unwrap().values();
    for operation in operations.flat_map(|path| path.as_object().unwrap().values()) {
        let responses = operation["responses"].as_object().unwrap();
        for (status, response) in responses.iter().filter(|(status, _)| *status != "204") {
            let example = example_in(response).unwrap_or_else(|| panic!("none in {response}"));
            if status.as_str() >= "400" {
                assert_eq!(example["status"].to_string(), *status, "{example}");
            }
        }
    }

    let is_like = |method: &str, path: &str, reply: Reply| {
        let response = &document["paths"][path][method]["responses"][reply.status.to_string()];
        let example = example_in(response).unwrap();
        assert_eq!(shape(&example), shape(&reply.body), "{method} {path}");
    };
    is_like("get", "/metrics", node.get("/metrics").await);
    node.token = Some("secret");
    let (key, lease) = ("/locks/{key}", format!("k?lease={LEASE}"));
    is_like("post", key, node.take(&lease).await);
    is_like("post", key, node.post("k").await.is(409));
    is_like("post", key, node.post("k?ttl=1").await.is(400));
    is_like("get", key, node.get("k").await);
    is_like("get", "/locks", node.get("/locks").await);
    node.delete("k?force=true&reason=why").await.is(204);
    is_like("patch", key, node.patch(&lease).await.is(410));
    let set = json!({"keys": ["accounts/1", "accounts/2"]});
    is_like("post", "/locks", node.set(Method::POST, set).await);
    for path in ["/history", "/whoami", "/healthz", "/readyz"] {
        is_like("get", path, node.get(path).await);
    }
}

#[tokio::test]
async fn a_stream_with_a_duration_ends() {
    let node = Node::memory().await;
    let mut events = node.events("key=k&duration=200ms").await;
    events.expect("state").await;
    assert_eq!(events.next().await, None);
    let refusal = node.get("/events?duration=3").await;
    refusal.fails(400, "invalid_request", "needs a unit");
}
