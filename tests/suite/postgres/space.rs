//! The room that the tables take, and what happens when there is none.

use reqwest::Method;
use serde_json::json;

use crate::support::{
    LEASE, Node, Postgres, nodes,
    postgres::{Prepared, program, unprivileged},
    until,
};

const SIZE: &str = "SELECT pg_relation_size('latchd.records')";

/// Takes and releases 30,000 new keys.
async fn churn(node: &Node, round: u32) {
    for batch in 0..30 {
        let keys: Vec<_> = (0..1000)
            .map(|key| format!("{round}/{batch}/{key}"))
            .collect();
        let body = json!({"keys": keys, "lease": LEASE});
        node.set(Method::POST, body.clone()).await.is(201);
        assert!(node.set(Method::DELETE, body).await.status < 300);
    }
}

async fn vacuums(postgres: &Postgres) -> u32 {
    let count = "SELECT vacuum_count FROM pg_stat_user_tables WHERE relname = 'records'";
    postgres.sql(count).await.parse().unwrap()
}

#[tokio::test]
async fn room_is_used_again_once_nothing_holds_vacuum_back() {
    let prepared = Prepared::new().await;
    prepared.configure("autovacuum = off");
    let postgres = prepared.start().await;
    let [node] = nodes(&postgres.url()).await;
    let size = async || postgres.sql(SIZE).await.parse::<u64>().unwrap();
    let churn_until_vacuumed = async |round| {
        let before = vacuums(&postgres).await;
        churn(&node, round).await;
        until(async || vacuums(&postgres).await > before).await;
    };

    let report = postgres.hold_vacuum_back().await.unwrap();
    node.take("kept?ttl=5m").await;
    churn_until_vacuumed(0).await;
    churn_until_vacuumed(1).await;
    node.post("kept").await.is(409);
    drop(report);
    churn_until_vacuumed(2).await;
    let bloated = size().await;
    churn(&node, 3).await;
    assert_eq!(size().await, bloated);
}

#[tokio::test]
async fn on_a_full_disk_holders_go_on_and_new_locks_get_the_cause() {
    // The tables go on a small file system that only the server sees.
    let mut prepared = Prepared::new().await;
    let script = "mkdir small && mount -t tmpfs -o size=2m,mode=700 tmpfs small && \
                  exec unshare --map-user=1 --map-group=1 \"$0\" -D data";
    prepared.command = unprivileged("unshare", prepared.folder.path());
    prepared
        .command
        .args(["--map-root-user", "--mount", "sh", "-c", script])
        .arg(program("postgres"));
    let postgres = prepared.start().await;
    let small = postgres.folder.path().join("small");
    postgres
        .sql(&format!(
            "CREATE TABLESPACE small OWNER app LOCATION '{}'",
            small.display()
        ))
        .await;
    postgres
        .sql("ALTER DATABASE locks SET default_tablespace = small")
        .await;
    let [node] = nodes(&postgres.url()).await;
    let [renewed, released] = [node.take("a?ttl=5m").await, node.take("b?ttl=5m").await];
    let fill = "CREATE TABLE filler (text text); COMMIT; INSERT INTO filler SELECT generate_series(1, 1000000)";
    postgres.try_sql(fill).await.unwrap_err();

    let mut granted = 0;
    let refusal = loop {
        match node.post(&format!("more/{granted}?ttl=5m")).await {
            reply if reply.status == 201 => granted += 1,
            refusal => break refusal,
        }
    };
    assert!(refusal.is(503).text("detail").contains("disk is full"));
    for _ in 0..50 {
        node.renew(&renewed).await.is(200);
    }
    node.release(&released).await.is(204);
    node.post("a").await.is(409);

    postgres.sql("DROP TABLE filler").await;
    until(async || node.post("after").await.status == 201).await;
    assert_eq!(node.list("prefix=more/").await.concat().len(), granted);
}
