//! On Redis the history is a hash of its own, and nothing that happens to it may stop a commit.

use latchd::{
    lock::{NodeId, StoreTime},
    store::{Backend, Commit, HistoryEntry, Receipt, SHELVES},
};

use super::subjects::open;
use crate::support::{Cluster, Redis, until};

const HISTORY: &str = "latchd:{0}:history";

/// Adds an entry, with no grant.
async fn add(backend: &Backend) -> Receipt {
    let mut probe = None;
    until(async || {
        probe = backend.store.commit(Commit::default()).await.ok();
        probe.is_some()
    })
    .await;
    let commit = Commit {
        node: NodeId(1),
        epoch: probe.unwrap().header.epoch,
        not_after: StoreTime::NEVER,
        history: vec![HistoryEntry {
            group: 0,
            shelf: 0,
            bytes: [7].into(),
        }],
        shelf_size: 10,
        ..Commit::default()
    };
    let receipt = backend.store.commit(commit).await.unwrap();
    assert!(receipt.stamp.is_some());
    receipt
}

async fn numbers(backend: &Backend) -> Vec<u64> {
    let page = backend.store.history([0; SHELVES], 100).await.unwrap();
    page.entries.iter().map(|(_, number, _)| *number).collect()
}

#[tokio::test]
async fn damage_and_a_full_redis_stop_no_commit() {
    let redis = Redis::start().await;
    let backend = open(&redis.url()).await;
    add(&backend).await;
    add(&backend).await;
    for (damage, left) in [
        (format!("HSET {HISTORY} \x01\0\x01 junk"), &[2, 3][..]),
        (format!("HSET {HISTORY} \"\" junk"), &[1]),
        (format!("SET {HISTORY} junk"), &[]),
        (format!("DEL {HISTORY}"), &[1]),
        ("CONFIG SET maxmemory 1".into(), &[1, 2]),
    ] {
        redis.exec(&damage).await;
        let receipt = add(&backend).await;
        assert_eq!(receipt.full.is_some(), damage.contains("maxmemory"));
        assert_eq!(numbers(&backend).await, left, "{damage}");
    }
}

#[tokio::test]
async fn a_slot_moves_with_one_hash_behind_the_other() {
    let cluster = Cluster::start().await;
    let backend = open(&cluster.url()).await;
    add(&backend).await;
    let midway = async { _ = add(&backend).await };
    cluster.move_a_slot(0, 1, midway).await;
    add(&backend).await;
    assert_eq!(numbers(&backend).await, [1, 2]);
}
