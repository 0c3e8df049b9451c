//! The dashboard and Swagger UI in Chromium. The steps of each test are in tests/scripts/browser.

use std::{fs, process::Command, time::Duration};

use reqwest::Method;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::sync::Mutex;

use crate::support::{Node, Proxy, Redis, Traffic, project, run};

/// One browser at a time, since each can keep two cores busy.
static BROWSER: Mutex<()> = Mutex::const_new(());

/// Runs the function `scenario` of `file`.
pub async fn in_browser(file: &str, scenario: &str, node: &Node, arguments: &[String]) {
    let _turn = BROWSER.lock().await;
    let mut command = Command::new("node");
    command
        .arg(project("tests/scripts/browser/main.js"))
        .args([file, scenario, &node.url])
        .args(arguments);
    run(&mut command).await.ok();
}

async fn on_a_new_node(file: &str, scenario: &str) {
    in_browser(file, scenario, &Node::memory().await, &[]).await;
}

#[tokio::test]
async fn swagger_ui_takes_inspects_renews_and_releases_from_the_top_down() {
    let node = Node::memory().await;
    for section in ["locks", "sets"] {
        in_browser("swagger", "lifeOfALock", &node, &[section.into()]).await;
    }
}

#[tokio::test]
async fn swagger_ui_runs_every_other_example() {
    on_a_new_node("swagger", "otherExamples").await;
}

#[tokio::test]
async fn swagger_ui_bears_a_double_click_a_second_reader_and_a_cancel() {
    on_a_new_node("swagger", "slips").await;
}

#[tokio::test]
async fn swagger_ui_takes_a_pasted_header_on_a_phone() {
    let node = Node::start(&["--store", "memory", "--token", "secret"]).await;
    in_browser("swagger", "authorizeOnAPhone", &node, &[]).await;
}

#[tokio::test]
async fn a_key_has_a_page_with_its_holders_queue_and_history() {
    on_a_new_node("finding", "incident").await;
}

#[tokio::test]
async fn a_search_is_paged_and_kept_in_the_url() {
    on_a_new_node("finding", "paging").await;
}

#[tokio::test]
async fn a_search_follows_the_short_pages_of_a_far_store() {
    let redis = Redis::start().await;
    let proxy = Proxy::to(redis.port).await;
    let node = Node::start(&["--store", &proxy.url("redis")]).await;
    for batch in 0..30 {
        let mut keys: Vec<_> = (0..999).map(|n| format!("{batch}/{n}")).collect();
        keys.extend((batch < 10).then(|| format!("{batch}/needle")));
        let body = json!({"keys": keys, "ttl": "1h"});
        node.set(Method::POST, body).await.is(201);
    }
    proxy.set(Traffic::Delayed(Duration::from_millis(50)));
    in_browser("finding", "shortPages", &node, &[]).await;
}

#[tokio::test]
async fn rows_are_plainly_stale_in_an_outage_and_live_after_it() {
    let redis = Redis::start().await;
    let node = Node::start(&["--store", &redis.url()]).await;
    let pids = [&node.process, &redis.process].map(|process| process.pid().to_string());
    in_browser("trust", "outages", &node, &pids).await;
}

#[tokio::test]
async fn a_force_with_no_clear_reply_is_unknown_until_a_fresh_look() {
    on_a_new_node("trust", "lostReplies").await;
}

#[tokio::test]
async fn nothing_of_one_token_is_shown_to_the_next() {
    let file = NamedTempFile::new().unwrap();
    let token = |(role, prefix)| {
        format!(
            "[[token]]\nname = \"the-{role}\"\nsecret = \"{role}\"\nrole = \"{role}\"\nprefixes = [\"{prefix}\"]\n"
        )
    };
    let tokens = [("admin", ""), ("read", "orders/"), ("lock", "orders/")];
    fs::write(&file, tokens.map(token).concat()).unwrap();
    let path = file.path().to_str().unwrap();
    let node = Node::start(&["--store", "memory", "--auth-file", path]).await;
    let arguments = [node.process.pid().to_string(), path.into()];
    in_browser("trust", "tokens", &node, &arguments).await;
}

#[tokio::test]
async fn the_dashboard_fits_a_phone() {
    on_a_new_node("display", "phone").await;
}

#[tokio::test]
async fn odd_keys_and_owners_are_told_apart_and_disturb_nothing() {
    on_a_new_node("display", "oddText").await;
}

#[tokio::test]
async fn the_focus_moves_on_past_rows_that_change() {
    on_a_new_node("display", "keyboard").await;
}
