//! The first start, the logins that fail, and life beside others in one database.

use futures_util::future::join_all;
use tempfile::NamedTempFile;

use super::assert_refused;
use crate::support::{Node, PgBouncer, Postgres, nodes, postgres::PASSWORD, until};

const SESSIONS: &str = "FROM pg_stat_activity WHERE application_name = 'latchd'";

#[tokio::test]
async fn ten_nodes_make_one_schema_and_are_polite() {
    let postgres = Postgres::start().await;
    let all: [_; 10] = nodes(&postgres.url()).await;
    let replies = join_all(all.iter().map(|node| node.post("k"))).await;
    assert_eq!(
        replies.iter().filter(|reply| reply.status == 201).count(),
        1
    );
    let makers = all
        .iter()
        .filter(|node| node.process.stderr().contains("made latchd's tables"));
    assert_eq!(makers.count(), 1);

    let schemas = "SELECT string_agg(DISTINCT relnamespace::regnamespace::text, ' ') FROM pg_class \
                   WHERE relowner = 'app'::regrole AND relnamespace <> 'pg_toast'::regnamespace";
    assert_eq!(postgres.sql(schemas).await, "latchd");
    until(async || postgres.sql(&format!("SELECT count(*) {SESSIONS}")).await == "20").await;
    for _ in 0..20 {
        let open = format!("SELECT count(*) {SESSIONS} AND state LIKE 'idle in%'");
        assert_eq!(postgres.sql(&open).await, "0");
    }
}

#[tokio::test]
async fn what_waiting_cannot_mend_stops_the_start_with_its_fix() {
    let postgres = Postgres::start().await;
    let pooler = PgBouncer::before(&postgres).await;
    for url in [postgres.url(), pooler.url()] {
        let wrong_password = url.replace(PASSWORD, &format!("{PASSWORD}x"));
        assert_refused(
            &wrong_password,
            &[],
            &["authentication failed", "check the user and the password"],
        )
        .await;
        assert_refused(
            &url.replace(&format!(":{PASSWORD}"), ""),
            &[],
            &["check the user"],
        )
        .await;
        assert_refused(
            &url.replace("/locks", "/other"),
            &[],
            &["other", "create that database"],
        )
        .await;
    }
    let file = ["--postgres-password-file", "/no/such/file"];
    assert_refused(&postgres.url(), &file, &["cannot read /no/such/file"]).await;

    postgres
        .sql(&format!("CREATE ROLE guest LOGIN PASSWORD '{PASSWORD}'"))
        .await;
    let guest = postgres.url().replace("app:", "guest:");
    assert_refused(&guest, &[], &["permission denied for database", "CREATE"]).await;
    drop(nodes::<1>(&postgres.url()).await);
    assert_refused(&guest, &[], &["permission denied for schema", "owner"]).await;
    postgres.sql("GRANT USAGE ON SCHEMA latchd TO guest; GRANT SELECT ON ALL TABLES IN SCHEMA latchd TO guest").await;
    assert_refused(&guest, &[], &["not writable", "owner"]).await;
}

#[tokio::test]
async fn what_is_not_this_format_is_refused_untouched() {
    let postgres = Postgres::start().await;
    let [node] = nodes(&postgres.url()).await;
    node.take("k").await;
    postgres.sql("UPDATE latchd.format SET version = 3").await;
    until(async || {
        node.get("/readyz")
            .await
            .body
            .to_string()
            .contains("format version 3")
    })
    .await;
    let rows = "SELECT string_agg(r::text || xmin, '') FROM latchd.records AS r";
    let before = postgres.sql(rows).await;
    assert_refused(&postgres.url(), &[], &["format version 3", "newer latchd"]).await;
    assert_eq!(postgres.sql(rows).await, before);

    postgres
        .sql("SET ROLE app; CREATE SCHEMA shop; CREATE TABLE shop.records (title text)")
        .await;
    assert_refused(
        &postgres.url(),
        &["--postgres-schema", "shop"],
        &["other data"],
    )
    .await;
    assert_eq!(
        postgres
            .sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'shop'")
            .await,
        "1"
    );

    postgres.sql("UPDATE latchd.format SET version = 2; ALTER TABLE latchd.records DROP CONSTRAINT records_pkey").await;
    assert_refused(&postgres.url(), &[], &["only part", "restore"]).await;
}

#[tokio::test]
async fn a_user_with_only_a_schema_has_locks_of_its_own() {
    let postgres = Postgres::start().await;
    postgres
        .sql("CREATE ROLE team LOGIN PASSWORD 'first'; CREATE SCHEMA \"order\" AUTHORIZATION team")
        .await;
    let password = NamedTempFile::new().unwrap();
    std::fs::write(&password, "first\n").unwrap();
    let url = format!("PostgreSQL://team@127.0.0.1:{}/locks", postgres.port);
    let file = password.path().to_str().unwrap();
    let flags = [
        "--store",
        &url,
        "--postgres-schema",
        " Order",
        "--postgres-password-file",
        file,
    ];
    let socket = format!(
        "postgres://app@/locks?host={}&port={}",
        postgres.folder.path().display(),
        postgres.port
    );
    let (team, [other]) = tokio::join!(Node::start(&flags), nodes(&socket));
    let grant = team.take("k").await;
    other.take("k").await;

    std::fs::write(&password, "second").unwrap();
    postgres.sql(&format!("ALTER ROLE team PASSWORD 'second'; COMMIT; SELECT pg_terminate_backend(pid, 5000) {SESSIONS}")).await;
    until(async || team.renew(&grant).await.status == 200).await;
    assert_eq!(team.metric("recoveries_total").await, 0.0);
}
