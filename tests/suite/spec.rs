//! The OpenAPI document: current, true to the server, and usable by generators and in a browser.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Node, assert_matches_file, latchd, project, run};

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

pub async fn in_browser(scenario: &str, node: &Node) {
    run(Command::new("node")
        .arg(project("tests/scripts/browser.js"))
        .args([scenario, &node.url]))
    .await
    .ok();
}

#[tokio::test]
async fn swagger_ui_works_offline_for_a_key_with_a_slash() {
    let node = Node::memory().await;
    assert_eq!(
        node.request(Method::GET, "/docs")
            .send()
            .await
            .unwrap()
            .url()
            .path(),
        "/docs"
    );
    in_browser("swagger", &node).await;
    assert!(node.is_locked("orders/from/swagger").await);
}

#[tokio::test]
async fn the_dashboard_finds_the_stuck_lock_among_a_hundred_thousand_and_forces_it() {
    let mut node = Node::start(&["--store", "memory", "--token", "secret"]).await;
    node.token = Some("secret");
    for batch in 0..100 {
        let keys: Vec<_> = (0..1000).map(|n| format!("bulk/{batch}/{n}")).collect();
        node.set(Method::POST, json!({"keys": keys, "ttl": "1h"}))
            .await
            .is(201);
    }
    let stuck = "stuck/<script>alert(1)</script>";
    node.take(&format!(
        "{stuck}?ttl=1h&owner=<img src=x onerror=alert(2)>"
    ))
    .await;
    let waiter = node.queue(stuck, "owner=next").await;
    in_browser("dashboard", &node).await;
    waiter.await.unwrap().is(201);
}
