//! Old data takes the place of new, and nothing about the connection shows it.

use futures_util::future::join_all;

use super::stake::{Stake, assert_still_taken};
use crate::support::{HidingProxy, Node, Proxy, Redis, Traffic, nodes, run, until};

const HASH: &str = "latchd:{0}";

#[tokio::test]
async fn a_copy_of_the_hash_from_any_epoch_can_be_put_back() {
    let case = async |recoveries_since: u8| {
        let redis = Redis::start().await;
        let [a, b] = nodes(&redis.url()).await;
        let copy = redis.dump(HASH).await.unwrap();
        for count in 1..=recoveries_since {
            redis.exec("FLUSHALL").await;
            until(async || a.metric("recoveries_total").await >= count.into()).await;
            tokio::join!(a.ready(), b.ready());
        }
        let stake = Stake::place(&a, &b, async {}).await;
        a.take("short").await;
        redis.restore(HASH, &copy).await.unwrap();
        assert_still_taken(&b, "short").await;
        stake.assert_intact(&a, &b).await;
    };
    join_all([0, 1, 2].map(case)).await;
}

/// Two nodes that lack these `rights`, just after a proxy has moved them to a replica without `k`.
async fn hidden_failover(rights: &str) -> ([Node; 2], Redis, impl Sized) {
    let user = format!("user app on >secret ~* &* +@all {rights}");
    let (primary, replica) = tokio::join!(Redis::with(&user), Redis::with(&user));
    let (replication, front) = tokio::join!(Proxy::to(primary.port), HidingProxy::to(primary.port));
    let follow = format!("REPLICAOF 127.0.0.1 {}", replication.port);
    replica.exec(&follow).await;
    let [a, b] = nodes(&format!("redis://app:secret@127.0.0.1:{}", front.port)).await;
    a.take("before").await;
    until(async || replica.has_record("before").await).await;
    replication.set(Traffic::Cut);
    replica.exec("REPLICAOF NO ONE").await;
    a.take("k").await;
    front.move_to(replica.port);
    ([a, b], replica, (primary, front))
}

#[tokio::test]
async fn a_failover_that_a_proxy_hides_gives_no_key_away() {
    let case = async |rights| {
        let ([_a, b], _replica, _rest) = hidden_failover(rights).await;
        // This write takes the stamps past that of the lost one.
        b.post("other").await;
        assert_still_taken(&b, "k").await;
    };
    // Without channels, no notice has told `b` of the lost write.
    join_all(["-wait", "-wait resetchannels", "-info"].map(case)).await;
}

#[tokio::test]
async fn without_info_and_wait_a_hidden_failover_is_still_repaired_and_logged() {
    let ([a, b], replica, _rest) = hidden_failover("-wait -info").await;
    b.post("other").await;
    a.process.says("may have lost leases").await;
    until(async || replica.has_record("k").await).await;
    assert_still_taken(&b, "k").await;
}

#[tokio::test]
async fn a_backup_is_no_loss() {
    let redis = Redis::start().await;
    let [node] = nodes(&redis.url()).await;
    let mut backup = std::process::Command::new("redis-cli");
    backup.args(["-p", &redis.port.to_string(), "--rdb", "backup.rdb"]);
    run(backup.current_dir(&redis.folder)).await.ok();
    // The term spans several probes.
    node.take("k?ttl=1500ms").await;
    node.frees("k").await;
    assert_eq!(node.metric("recoveries_total").await, 0.0);
}

#[tokio::test]
async fn no_flipped_bit_in_a_record_goes_unnoticed() {
    let redis = Redis::start().await;
    let [holder, rival] = nodes(&redis.url()).await;
    let value_of = async |key: &str| -> Vec<u8> { redis.run(&format!("HGET {HASH} {key}")).await };
    holder.take("sample").await;
    // A key for each bit, since a node does not read again a record that it knows.
    for bit in 0..8 * value_of("sample").await.len() {
        let key = bit.to_string();
        holder.take(&key).await;
        let mut damaged = value_of(&key).await;
        let byte = (bit / 8).min(damaged.len() - 1);
        damaged[byte] ^= 1 << (bit % 8);
        let mut write = redis::cmd("HSET");
        let written = redis.query::<()>(write.arg(HASH).arg(&key).arg(damaged));
        written.await.unwrap();
        rival
            .post(&key)
            .await
            .fails(503, "store_unavailable", "unreadable");
    }
}
