//! The other commands, and the Rust client beneath them.

use std::time::Duration;

use latchd::{
    api::{Code, EventParams},
    client::{Client, Loss, Options},
};
use serde_json::Value;

use crate::support::{Nginx, Node, Process, Proxy, Traffic, free_port, latchd, run, until};

#[tokio::test]
async fn a_job_locks_in_one_step_and_frees_in_another() {
    let node = Node::memory().await;
    let cli = async |line: &str| run(&mut node.cli(&line.split(' ').collect::<Vec<_>>())).await;
    cli("acquire a").await.fails(64, "--ttl");
    let lease = cli("acquire a b/../c --ttl 60").await.ok();
    assert_eq!(lease.len(), 37);
    let owner = node.get("a").await.body["holders"][0]["owner"].to_string();
    assert!(owner.contains('@') && owner.contains(':'));
    cli("acquire a --ttl 1 -n")
        .await
        .fails(75, owner.trim_matches('"'));

    let renewed: Value = serde_json::from_str(
        &cli(&format!("renew a b/../c --lease {lease} --ttl 1h --json"))
            .await
            .ok(),
    )
    .unwrap();
    assert!(renewed["ttl_ms"] == 3_600_000 && renewed["fences"]["b/../c"].is_u64());
    assert_eq!(cli(&format!("release a --lease {lease}")).await.ok(), "");
    cli(&format!("release a --lease {lease}"))
        .await
        .fails(76, "does not hold");
    cli(&format!("renew a --lease {lease}"))
        .await
        .fails(76, "does not hold");
    assert!(
        cli(&format!("release a --lease {lease} --if-held --json"))
            .await
            .ok()
            .contains(r#""released":false"#)
    );
    cli("release a").await.fails(64, "--lease");
    cli("release b/../c --force").await.ok();
    assert!(node.list("").await.concat().is_empty());
}

#[tokio::test]
async fn tables_show_text_as_text_and_json_is_whole() {
    let node = Node::memory().await;
    let watch = Process::spawn(&mut node.cli(&["watch", "jobs/1"]));
    watch.says("free").await;
    let grant = node.take("jobs/1?owner=a%1B[31m%0Ab").await;
    watch
        .says(&format!(
            r"acquired    jobs/1  {}  a\u{{1b}}[31m\nb",
            grant.fence()
        ))
        .await;
    let table = run(&mut node.cli(&["status", "jobs/1", "other"]))
        .await
        .ok();
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|row| row.split_whitespace().collect())
        .collect();
    assert_eq!(
        rows[0],
        ["KEY", "MODE", "FENCE", "AGE", "LEFT", "WAITING", "OWNER"]
    );
    assert_eq!(
        (rows[1][1], rows[1][6], rows[2][1]),
        ("exclusive", r"a\u{1b}[31m\nb", "free")
    );

    for batch in ["x", "y"] {
        let keys: Vec<_> = (0..700).map(|n| format!("many/{batch}{n}")).collect();
        run(node.cli(&["acquire", "--ttl", "60"]).args(keys))
            .await
            .ok();
    }
    let listed: Value =
        serde_json::from_str(&run(&mut node.cli(&["list", "many/", "--json"])).await.ok()).unwrap();
    assert_eq!(listed["locks"].as_array().unwrap().len(), 1400);
    assert!(
        run(&mut latchd(&["completions", "bash"]))
            .await
            .ok()
            .contains("--min-hold")
    );
}

#[tokio::test]
async fn a_closed_pipe_is_no_panic_and_leaves_no_lock() {
    let node = Node::memory().await;
    for (line, status) in [
        ("list", 0),
        ("openapi", 0),
        ("completions zsh", 0),
        ("--help", 0),
        ("watch k", 0),
        ("acquire k --ttl 1h", 1),
    ] {
        let closed = std::io::pipe().unwrap().1;
        let output = node
            .cli(&line.split(' ').collect::<Vec<_>>())
            .stdout(closed)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}: {output:?}");
    }
    assert!(!node.is_locked("k").await);
}

#[tokio::test]
async fn a_guard_renews_reports_its_loss_and_releases_when_dropped() {
    let node = Node::memory().await;
    let link = Proxy::to(node.port).await;
    let client = Client::new(&link.url("http")).unwrap();
    let options = Options {
        ttl: Some(Duration::from_secs(2)),
        ..Options::default()
    };
    let guard = client.lock(["k"], options.clone()).await.unwrap();
    node.post("k?wait=3s").await.is(409);
    assert_eq!(guard.loss(), None);
    drop(guard);
    until(async || {
        node.metric(r#"requests_total{operation="release",outcome="ok"}"#)
            .await
            == 1.0
    })
    .await;

    let guard = client.lock(["k"], options.clone()).await.unwrap();
    node.delete("k?force=true").await.is(204);
    assert_eq!(guard.lost().await, Loss::Ended);
    assert_eq!(
        guard.release().await.unwrap_err().code(),
        Some(Code::NotHeld)
    );

    let guard = client.lock(["k"], options).await.unwrap();
    link.set(Traffic::Held);
    assert_eq!(guard.lost().await, Loss::Unrenewed);
    assert!(
        node.is_locked("k").await,
        "the owner hears of it while there is time to stop"
    );
}

#[tokio::test]
async fn a_guard_dropped_as_its_program_ends_is_released() {
    let node = Node::memory().await;
    let url = node.url.clone();
    let program = std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(async {
                let _guard = Client::new(&url)
                    .unwrap()
                    .lock(["k"], Options::default())
                    .await
                    .unwrap();
            });
    });
    program.join().unwrap();
    assert!(!node.is_locked("k").await && node.metric("grants_total").await == 1.0);
}

#[tokio::test]
async fn lost_replies_and_dead_nodes_are_retried_on_the_next() {
    let mut node = Node::memory().await;
    let lossy = Proxy::to(node.port).await;
    lossy.set(Traffic::RepliesLost);
    let client = || {
        Client::new(&format!(
            "127.0.0.1:{},{},{}",
            free_port(),
            lossy.url("http"),
            node.url
        ))
        .unwrap()
    };
    let held = client()
        .acquire(["k"], Options::default(), |_, _| {})
        .await
        .unwrap();
    client()
        .release(&held.keys, &held.term.lease, false)
        .await
        .unwrap();
    assert!(!node.is_locked("k").await && node.metric("grants_total").await == 1.0);

    let mut events = client()
        .watch(EventParams {
            key: "k".parse().ok(),
            prefix: None,
        })
        .await
        .unwrap();
    assert_eq!(events.next().await.unwrap().name, "state");
    node.restart().await;
    assert_eq!(events.next().await.unwrap().name, "lagged");
    assert!(!events.next().await.unwrap().state().unwrap().locked);
}

#[tokio::test]
async fn a_full_queue_is_waited_out() {
    let node = Node::start(&["--store", "memory", "--max-waiters", "0"]).await;
    let holder = node.take("k").await;
    let mut waiter = Process::spawn(&mut node.cli(&["run", "k", "--", "true"]));
    // More tries than the client gives to a service that fails.
    until(async || {
        node.metric(r#"requests_total{operation="acquire",outcome="limit_reached"}"#)
            .await
            > 35.0
    })
    .await;
    node.release(&holder).await.is(204);
    waiter.ended().await.ok();
}

#[tokio::test]
async fn an_empty_variable_is_an_unset_one() {
    let help = async |command| run(&mut latchd(&["help", command])).await.ok();
    let help = help("serve").await + &help("renew").await;
    let words = help.split(|c: char| !c.is_ascii_uppercase() && c != '_');
    let names = words.filter(|word| word.starts_with("LATCHD_"));
    let empty: Vec<_> = names.map(|name| (name, "")).collect();
    assert!(empty.contains(&("LATCHD_CA", "")) && empty.contains(&("LATCHD_THREADS", "")));

    let node = Node::launch(latchd(&["serve", "--store", "memory"]).envs(empty.clone())).await;
    let cli = async |arguments: &[&str]| {
        run(latchd(arguments)
            .envs(empty.clone())
            .args(["--url", &node.url]))
        .await
    };
    cli(&["run", "k", "-c", "true"]).await.ok();
    cli(&["release", "k"]).await.fails(64, "give the --lease");
    cli(&["renew", "k"]).await.fails(64, "required");
}

#[tokio::test]
async fn a_failing_proxy_is_named_and_loopback_goes_round_it() {
    let node = Node::memory().await;
    let closed = format!("127.0.0.1:{}", free_port());
    let status = async |urls: &str| {
        let mut command = latchd(&["status", "k", "--url", urls]);
        command
            .env_clear()
            .env("http_proxy", format!("http://me:s3cret@{closed}"));
        run(&mut command).await
    };
    let ended = status("latchd.invalid").await;
    ended.fails(69, &format!("through the proxy http://{closed}"));
    assert!(!ended.stderr.contains("s3cret"));
    for host in ["localhost", "127.0.0.1", "[::ffff:127.0.0.1]"] {
        status(&format!("latchd.invalid,{host}:{}", node.port))
            .await
            .ok();
    }
}

/// nginx in front of `node`, with `rules` for the prefix `/x/`. Returns the URL of that prefix.
async fn behind_nginx(node: &Node, rules: &str) -> (String, Nginx) {
    let location = format!("location /x/ {{ {rules} proxy_pass {}/; }}", node.url);
    let nginx =
        Nginx::start(|port| format!("server {{ listen 127.0.0.1:{port}; {location} }}")).await;
    (format!("{}/x", nginx.origin), nginx)
}

#[tokio::test]
async fn every_key_gets_through_a_proxy_that_tidies_paths() {
    let node = Node::memory().await;
    let (url, _nginx) = behind_nginx(&node, "").await;
    let cli = async |arguments: &[&str]| run(latchd(arguments).args(["--url", &url])).await.ok();
    let keys = [
        "s3://bucket/x",
        "a/../b",
        "a/./b",
        "/a",
        "a/",
        "../../x",
        "../healthz",
        "a%2Fb",
        "a;b",
        "a\\b",
        "a b+c?d#e&f",
        "é",
        "plain/key:1",
    ];
    for key in keys {
        let lease = cli(&["acquire", key, "--ttl", "60"]).await;
        assert_eq!(node.list("").await.concat(), [key]);
        cli(&["renew", key, "--lease", &lease]).await;
        let state: Value = serde_json::from_str(&cli(&["status", key, "--json"]).await).unwrap();
        assert!(state["key"] == key && state["locked"] == true, "{state}");
        cli(&["release", key, "--lease", &lease]).await;
        cli(&["acquire", key, "--ttl", "60", "-n"]).await;
        cli(&["release", key, "--force"]).await;
        assert!(node.list("").await.concat().is_empty(), "{key}");
    }
}

#[tokio::test]
async fn a_key_that_comes_back_changed_is_refused_and_released() {
    let node = Node::memory().await;
    let (url, _nginx) = behind_nginx(&node, "rewrite ^/x(/locks/.*) $1-changed break;").await;
    for arguments in [&["run", "k", "-c", "echo ran"][..], &["status", "k"]] {
        let ended = run(latchd(arguments).args(["--url", &url])).await;
        ended.fails(69, r#"answered for ["k-changed"]"#);
        assert!(ended.stdout.is_empty() && !node.is_locked("k-changed").await);
    }
}
