//! Tokens, roles, prefixes, and the defaults that keep a server without them safe.

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::{LEASE, Node, Reply, latchd, run};

const TOKENS: &str = r#"
[[token]]
name = "ops"
secret = "admin-secret"
role = "admin"

[[token]]
name = "shop"
secret = "shop-secret"
role = "lock"
prefixes = ["orders/", "orders/big/", "carts/"]
max_priority = 5

[[token]]
name = "viewer"
secret = "read-secret"
role = "read"
"#;

async fn guarded(tokens: &str) -> (Node, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, tokens).unwrap();
    (
        Node::start(&[
            "--store",
            "memory",
            "--auth-file",
            file.path().to_str().unwrap(),
        ])
        .await,
        file,
    )
}

#[tokio::test]
async fn roles_and_prefixes_hold_on_every_route() {
    let (mut node, _file) = guarded(TOKENS).await;
    let (set, lease) = (
        r#"/locks?keys=["orders/1","other"]"#,
        format!("lease={LEASE}"),
    );
    // The statuses for no token, a wrong one, the viewer and the shop.
    let table = [
        ("GET /healthz".to_string(), [200; 4]),
        ("GET /readyz".into(), [200; 4]),
        ("GET /metrics".into(), [401, 401, 200, 200]),
        ("GET /locks".into(), [401, 401, 200, 200]),
        ("GET other".into(), [401, 401, 200, 403]),
        ("GET /events?key=other".into(), [401, 401, 200, 403]),
        ("GET /history?key=other".into(), [401, 401, 200, 403]),
        ("POST orders/2?priority=6".into(), [401, 401, 403, 403]),
        ("POST other".into(), [401, 401, 403, 403]),
        (format!("POST {set}"), [401, 401, 403, 403]),
        (format!("PATCH {set}&{lease}"), [401, 401, 403, 403]),
        (format!("DELETE {set}&{lease}"), [401, 401, 403, 403]),
        (
            format!("POST orders/1?{lease}&priority=5"),
            [401, 401, 403, 201],
        ),
        (format!("PATCH orders/1?{lease}"), [401, 401, 403, 200]),
        ("DELETE orders/1?force=true".into(), [401, 401, 403, 403]),
        (
            r#"DELETE /locks?keys=["orders/1"]&force=true"#.into(),
            [401, 401, 403, 403],
        ),
        (format!("DELETE orders/1?{lease}"), [401, 401, 403, 204]),
    ];
    for (line, statuses) in table {
        let (method, target) = line.split_once(' ').unwrap();
        for (token, status) in [
            None,
            Some("admin-secre"),
            Some("read-secret"),
            Some("shop-secret"),
        ]
        .into_iter()
        .zip(statuses)
        {
            node.token = token;
            assert_eq!(
                node.request(method.parse().unwrap(), target)
                    .send()
                    .await
                    .unwrap()
                    .status(),
                status,
                "{line} as {token:?}"
            );
        }
    }

    let mut events = node.events("").await;
    node.token = Some("admin-secret");
    node.set(
        Method::POST,
        json!({"keys": ["other", "orders/big/1", "carts/1", "orders"]}),
    )
    .await
    .is(201);
    node.delete("other?force=true").await.is(204);
    node.token = Some("shop-secret");
    assert_eq!(
        node.list("page_size=1").await.concat(),
        ["carts/1", "orders/big/1"]
    );
    assert_eq!(node.list("prefix=o").await.concat(), ["orders/big/1"]);
    assert_eq!(events.expect("acquired").await["key"], "orders/big/1");
    assert_eq!(events.expect("acquired").await["key"], "carts/1");
}

#[tokio::test]
async fn a_refused_force_names_the_role_that_it_needs() {
    let (mut node, _file) = guarded(TOKENS).await;
    for token in ["read-secret", "shop-secret"] {
        node.token = Some(token);
        for target in [
            "orders/1?force=true",
            "orders/1?force=true&fence=1",
            r#"/locks?keys=["orders/1","orders/2"]&force=true"#,
        ] {
            node.delete(target)
                .await
                .fails(403, "forbidden", "needs `admin`");
        }
    }
    node.token = Some("read-secret");
    node.delete(&format!("orders/1?lease={LEASE}"))
        .await
        .fails(403, "forbidden", "needs `lock`");
}

#[tokio::test]
async fn sighup_reloads_the_file_and_a_bad_one_changes_nothing() {
    // As Windows saves it.
    let (mut node, file) = guarded(&format!(
        "\u{feff}{}",
        TOKENS.replace('\n', "\r\n").replace("\"read\"", "\"Read\"")
    ))
    .await;
    node.token = Some("read-secret");
    let mut revoked = node.events("").await;
    for (mistake, message) in [
        (
            TOKENS.replace("\"lock\"", "\"locker\""),
            "line 10: a role is",
        ),
        (TOKENS.replace("\"shop-secret\"", "shop-secret"), "line 9: "),
        (
            TOKENS.replace("\"shop-secret\"", "73407340"),
            "line 9: wrong type",
        ),
        (
            TOKENS.replace("prefixes", "prefix"),
            "line 11: unknown field",
        ),
        (
            TOKENS.replace("read-secret", "shop-secret"),
            "line 16: each token needs a secret",
        ),
        (String::new(), "there is no `[[token]]`"),
    ] {
        std::fs::write(&file, mistake).unwrap();
        node.process.signal(Signal::SIGHUP);
        node.process.says(message).await;
        node.get("k").await.is(200);
    }
    std::fs::write(&file, TOKENS.replace("read-secret", "new-secret")).unwrap();
    node.process.signal(Signal::SIGHUP);
    node.process.says("reloaded").await;
    assert_eq!(
        node.get("k")
            .await
            .fails(401, "unauthorized", "token")
            .header("www-authenticate"),
        "Bearer"
    );
    node.token = Some("admin-secret");
    node.take("k").await;
    assert!(revoked.next().await.is_none());
    assert!(
        !node.process.stderr().contains("-secret") && !node.process.stderr().contains("73407340")
    );
}

#[tokio::test]
async fn unsafe_settings_do_not_start() {
    for (flags, message) in [
        ("--listen 0.0.0.0:0 --store memory", "--no-auth"),
        ("--listen 0.0.0.0:0 --no-auth", "needs `--store`"),
        ("--listen 127.0.0.1:0 --store memory --token=", "empty"),
        (
            "--listen 127.0.0.1:0 --store memory --token t --no-auth",
            "contradicts",
        ),
    ] {
        run(latchd(&["serve"]).args(flags.split(' ')))
            .await
            .fails(64, message);
    }
}

#[tokio::test]
async fn a_foreign_web_page_cannot_lock() {
    let (local, open) = (
        Node::memory().await,
        Node::start(&["--store", "memory", "--no-auth"]).await,
    );
    for (host, origin, statuses) in [
        ("localhost:7340", Some("http://localhost:7340"), [201, 201]),
        ("[::1]:7340", None, [201, 201]),
        ("localhost:7340", Some("http://localhost:3000"), [403, 403]),
        ("localhost:7340", Some("https://evil.example"), [403, 403]),
        ("localhost:7340", Some("null"), [403, 403]),
        (
            "rebound.example:7340",
            Some("http://rebound.example:7340"),
            [403, 201],
        ),
        ("127.0.0.1.example", None, [403, 201]),
    ] {
        for (node, status) in [&local, &open].into_iter().zip(statuses) {
            let request = node
                .request(Method::POST, "k?mode=shared")
                .header("host", host);
            Reply::to(
                origin
                    .into_iter()
                    .fold(request, |request, origin| request.header("origin", origin)),
            )
            .await
            .is(status);
        }
    }
}

#[tokio::test]
async fn help_shows_no_secret_from_the_environment() {
    for command in [
        "serve", "run", "acquire", "renew", "release", "status", "list", "watch",
    ] {
        let secrets = ["LATCHD_TOKEN", "LATCHD_STORE", "LATCHD_LEASE", "LATCHD_URL"]
            .map(|name| (name, "hunter2"));
        let help = run(latchd(&[command, "--help"]).envs(secrets)).await.ok();
        assert!(
            help.contains("Example") && !help.contains("hunter2"),
            "{help}"
        );
    }
}
