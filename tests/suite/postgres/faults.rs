//! PostgreSQL crashes, fails over, and is put back to what it was.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::{
    recovery::stake::{Stake, assert_still_taken},
    support::{
        LEASE, Node, PgBouncer, Postgres, Proxy, Traffic, free_port, nodes, postgres::Prepared,
        run, until,
    },
};

#[tokio::test]
async fn a_crash_or_a_restart_loses_no_lease_even_with_no_node_to_remember_it() {
    let mut postgres = Postgres::start().await;
    let pooler = PgBouncer::before(&postgres).await;
    let urls = [postgres.url(), pooler.url()];
    let ([mut a], [mut b]) = tokio::join!(nodes(&urls[0]), nodes(&urls[1]));
    let stake = Stake::place(&a, &b, async {}).await;
    postgres.restart().await;
    stake.assert_intact(&a, &b).await;

    a.take("last?ttl=5m").await;
    tokio::join!(a.stop(), b.stop());
    postgres.stop().await;
    postgres.restart().await;
    let [stranger] = nodes(&urls[0]).await;
    stranger.post("last").await.is(409);
}

#[tokio::test]
async fn a_reply_follows_a_flush_whatever_the_database_is_set_to() {
    let prepared = Prepared::new().await;
    prepared.configure("synchronous_commit = off\nwal_writer_delay = 10s");
    let postgres = prepared.start().await;
    let pooler = PgBouncer::before(&postgres).await;
    let urls = [postgres.url(), pooler.url()];
    let ([direct], [pooled]) = tokio::join!(nodes(&urls[0]), nodes(&urls[1]));
    for (key, node) in [("direct", direct), ("pooled", pooled)] {
        let before = postgres
            .sql("CREATE TEMP TABLE t (); SELECT pg_current_wal_insert_lsn()")
            .await;
        node.take(key).await;
        let is_flushed = format!("SELECT pg_current_wal_flush_lsn() > '{before}'");
        assert_eq!(postgres.sql(&is_flushed).await, "t");
    }
}

#[tokio::test]
async fn a_list_of_hosts_follows_the_promotion_of_a_replica_that_lags() {
    let mut primary = Postgres::start().await;
    let replication = Proxy::to(primary.port).await;
    let replica = primary.replica_through(replication.port).await;
    let url = Postgres::url_at(&[free_port(), primary.port, replica.port]);
    let [a, b] = nodes(&url).await;
    let lag = async {
        let leases = "SELECT count(*) FROM latchd.records WHERE key <> ''";
        until(async || {
            replica
                .try_sql(leases)
                .await
                .is_ok_and(|count| count == "2")
        })
        .await;
        replication.set(Traffic::Cut);
    };
    let stake = Stake::place(&a, &b, lag).await;
    primary.signal(Signal::SIGSTOP);
    until(async || {
        a.get("/readyz")
            .await
            .body
            .to_string()
            .contains("takes no writes")
    })
    .await;
    replica.promote().await;
    stake.assert_intact(&a, &b).await;

    // The old primary comes back, and takes writes.
    a.take("since?ttl=5m").await;
    primary.restart().await;
    let [newcomer] = nodes(&url).await;
    newcomer.post("since").await.is(409);
}

#[tokio::test]
async fn a_restore_of_a_base_backup_loses_no_lease() {
    let postgres = Postgres::start().await;
    let (address, mut backup) = (Proxy::to(postgres.port).await, None);
    let [a, b] = nodes(&Postgres::url_at(&[address.port])).await;
    let stake = Stake::place(&a, &b, async { backup = Some(postgres.backup().await) }).await;
    drop(postgres);
    let restored = backup.unwrap().launch().await;
    address.redirect(restored.port);
    stake.assert_intact(&a, &b).await;
}

#[tokio::test]
async fn a_restore_of_a_dump_under_running_nodes_loses_no_lease() {
    let postgres = Postgres::start().await;
    let [a, b] = nodes(&postgres.url()).await;
    let dump = postgres.folder.path().join("dump");
    let save = async {
        _ = run(postgres.client("pg_dump").args(["-Fc", "-f"]).arg(&dump))
            .await
            .ok()
    };
    let stake = Stake::place(&a, &b, save).await;
    let mut restore = postgres.client("pg_restore");
    restore
        .args(["--clean", "--single-transaction", "-d", "locks"])
        .arg(&dump);
    // It locks the tables one by one, and so can lose a deadlock with a commit.
    until(async || run(&mut restore).await.status == 0).await;
    stake.assert_intact(&a, &b).await;
}

#[tokio::test]
async fn dropping_the_schema_loses_no_lease_and_no_notice() {
    let postgres = Postgres::start().await;
    let [a, b]: [Node; 2] = nodes(&postgres.url()).await;
    let stake = Stake::place(&a, &b, async {}).await;
    until(async || postgres.try_sql("DROP SCHEMA latchd CASCADE").await.is_ok()).await;
    stake.assert_intact(&a, &b).await;
    let mut events = b.events("prefix=new").await;
    a.take("new").await;
    assert_eq!(events.expect("acquired").await["key"], "new");
}

#[tokio::test]
async fn a_node_that_does_not_read_its_reply_holds_nobody_up() {
    let postgres = Postgres::start().await;
    let [a, b] = nodes(&postgres.url()).await;
    a.take("k?ttl=5m").await;
    let blocker = postgres.connect("locks").await.unwrap();
    blocker
        .batch_execute("BEGIN; LOCK latchd.records")
        .await
        .unwrap();
    let waiting = "SELECT count(*) >= 2 FROM pg_stat_activity WHERE query LIKE 'CALL%' AND wait_event_type = 'Lock'";
    until(async || postgres.sql(waiting).await == "t").await;
    a.process.signal(Signal::SIGSTOP);
    drop(blocker);
    assert_still_taken(&b, "k").await;
    b.take("other").await;
}

#[tokio::test]
async fn a_node_works_from_far_away() {
    let postgres = Postgres::start().await;
    let way = Proxy::to(postgres.port).await;
    way.set(Traffic::Delayed(Duration::from_millis(200)));
    let [far] = nodes(&Postgres::url_at(&[way.port])).await;
    let lease = format!("k?lease={}", LEASE);
    until(async || far.post(&lease).await.status < 300).await;
    assert_still_taken(&far, "k").await;
}
