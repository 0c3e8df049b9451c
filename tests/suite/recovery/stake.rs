//! Leases to put at risk, and the check that they are still there.

use futures_util::future::join_all;

use crate::support::{Node, Reply, until};

/// Leases of every kind, and one that was released after `remember` ran.
pub struct Stake {
    live: Vec<(&'static str, Reply)>,
    released: Reply,
}

impl Stake {
    pub const KEYS: [&str; 4] = ["early", "late", "pool", "cron"];

    pub async fn place(a: &Node, b: &Node, remember: impl Future<Output = ()>) -> Self {
        let (early, released) = (
            a.take("early?ttl=5m").await,
            a.take("released?ttl=5m").await,
        );
        remember.await;
        b.release(&released).await.is(204);
        b.renew(&early).await.is(200);
        a.release(&a.take("cron?min_hold=5m").await).await.is(204);
        let mut live = vec![("early", early), ("late", a.take("late?ttl=5m").await)];
        for node in [a, b] {
            live.push(("pool", node.take("pool?limit=2&ttl=5m").await));
        }
        Self { live, released }
    }

    /// The thieves try from the first moment, and must never get in.
    pub async fn assert_intact(self, a: &Node, b: &Node) {
        join_all(Self::KEYS.map(|key| assert_still_taken(b, key))).await;
        tokio::join!(a.ready(), b.ready());
        for (key, grant) in &self.live {
            let holders = a.get(key).await.is(200).body["holders"].clone();
            let left = holders[0]["ttl_ms"].as_u64().unwrap();
            assert!(
                (200_000..=302_000).contains(&left),
                "{key} has {left} ms left"
            );
            assert_eq!(b.renew(grant).await.is(200).fence(), grant.fence());
        }
        assert!(a.take("released").await.fence() > self.released.fence());
    }
}

/// Tries for `key` until it is told that the key is taken. It must never get in.
pub async fn assert_still_taken(node: &Node, key: &str) {
    until(async || {
        let status = node.post(&format!("{key}?mode=shared")).await.status;
        assert!(
            [409, 503].contains(&status),
            "{key} was given to a second holder: {status}"
        );
        status == 409
    })
    .await;
}
