//! `--base-path`, directly and behind a real nginx.

use std::fs;

use reqwest::Method;
use serde_json::json;

use crate::{
    pages::in_browser,
    support::{Nginx, Node, Reply, latchd, project, run},
};

async fn under(base_path: &str) -> Node {
    let serve = ["serve", "--store", "memory", "--base-path", base_path];
    Node::launch(&mut latchd(&serve)).await
}

/// nginx, with the configuration that the docs give. From then on, requests to `node` go through it.
async fn nginx_before(node: &mut Node) -> Nginx {
    let docs = fs::read_to_string(project("docs/deployment.md")).unwrap();
    let (_, rest) = docs.split_once("```nginx").unwrap();
    let (example, _) = rest.split_once("```").unwrap();
    let example = example.replace(":7340", &format!(":{}", node.port));
    let nginx = Nginx::start(|port| example.replace(":8080", &format!(":{port}"))).await;
    node.url = format!("{}/latchd", nginx.origin);
    nginx
}

#[tokio::test]
async fn nothing_is_served_outside_the_base_path() {
    for spelling in ["/a/b", "/a/b/", "a/b"] {
        let node = under(spelling).await;
        for outside in ["/", "/healthz", "/locks/k", "/a/locks/k", "/a/bc/healthz"] {
            node.get(outside).await.fails(404, "not_found", "/a/b/docs");
        }
        node.get("/a/b/readyz").await.is(200);
        node.post("/a/b/locks/")
            .await
            .fails(400, "invalid_request", "empty");
        node.post("/a/b/healthz")
            .await
            .fails(405, "method_not_allowed", "Allow");
        let dashboard = node.request(Method::GET, "/a/b").send().await.unwrap();
        assert_eq!(dashboard.url().path(), "/a/b/");
        assert_eq!(dashboard.status(), 200);
    }
    for bad in ["/a//b", "/a/../b", "/{a}", "/a b", "/a?b", "http://host/a"] {
        let serve = ["serve", "--store", "memory", "--base-path", bad];
        run(&mut latchd(&serve))
            .await
            .fails(64, "such as `/latchd`");
    }
}

#[tokio::test]
async fn the_api_works_behind_nginx() {
    let mut node = under("/latchd").await;
    let nginx = nginx_before(&mut node).await;
    let mut events = node.events("").await;
    let one = node.take("s3://bucket/x").await;
    assert_eq!(events.expect("acquired").await["key"], "s3://bucket/x");
    let set = node.set(Method::POST, json!({"keys": ["a", "b"]})).await;
    let status = run(&mut node.cli(&["status", "s3://bucket/x"])).await.ok();
    assert!(status.contains("exclusive"), "{status}");

    let waiter = node.queue("a", "").await;
    waiter.abort();
    node.has_waiting("a", 0).await;

    for grant in [one, set] {
        let location = format!("{}{}", nginx.origin, grant.header("location"));
        Reply::to(node.http.patch(&location)).await.is(200);
        Reply::to(node.http.delete(&location)).await.is(204);
    }
    let acquires = r#"requests_total{operation="acquire",outcome="ok"}"#;
    assert_eq!(node.metric(acquires).await, 2.0);
    let document = node.get("/openapi.json").await.body;
    assert_eq!(document["servers"], json!([{"url": "/latchd"}]));
}

#[tokio::test]
async fn swagger_ui_and_the_dashboard_work_behind_nginx() {
    let mut node = under("/latchd").await;
    let _nginx = nginx_before(&mut node).await;
    in_browser("swagger", "lifeOfALock", &node, &["locks".into()]).await;
    in_browser("finding", "incident", &node, &[]).await;
}
