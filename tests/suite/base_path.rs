//! `--base-path`, directly and behind a real nginx.

use std::{env, fs, process::Command};

use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::{
    spec::in_browser,
    support::{Node, Process, Reply, free_port, latchd, project, run, until},
};

async fn under(base_path: &str) -> Node {
    let serve = ["serve", "--store", "memory", "--base-path", base_path];
    Node::launch(&mut latchd(&serve)).await
}

/// nginx, with the configuration that the docs give.
struct Nginx {
    origin: String,
    _process: Process,
    _folder: TempDir,
}

impl Nginx {
    /// From then on, requests to `node` go through it.
    async fn before(node: &mut Node) -> Self {
        let docs = fs::read_to_string(project("docs/deployment.md")).unwrap();
        let (_, rest) = docs.split_once("```nginx").unwrap();
        let (example, _) = rest.split_once("```").unwrap();
        let port = free_port();
        let example = example
            .replace(":7340", &format!(":{}", node.port))
            .replace(":8080", &format!(":{port}"));
        let temporary_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|module| format!("{module}_temp_path {module};"))
            .concat();
        let configuration = format!(
            "daemon off; master_process off; pid pid; events {{}}
            http {{ access_log off; {temporary_paths} {example} }}"
        );
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("nginx.conf"), configuration).unwrap();

        let mut nginx = Command::new("nginx");
        nginx.env("PATH", env::var("PATH").unwrap() + ":/usr/sbin");
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]);
        let process = Process::spawn(nginx.arg(folder.path()));
        until(async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
        let origin = format!("http://127.0.0.1:{port}");
        node.url = format!("{origin}/latchd");
        Self {
            origin,
            _process: process,
            _folder: folder,
        }
    }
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
    let nginx = Nginx::before(&mut node).await;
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
    let _nginx = Nginx::before(&mut node).await;
    in_browser("swagger", &node).await;
    in_browser("glance", &node).await;
    assert!(node.is_locked("orders/from/swagger").await);
}
