//! Real Redis processes under Sentinels.

use futures_util::future::join_all;

use super::{Redis, redis::addresses, until};

/// A primary, two replicas and three Sentinels.
pub struct Sentinels {
    pub servers: Vec<Redis>,
    pub sentinels: Vec<Redis>,
}

impl Sentinels {
    pub async fn start() -> Self {
        let primary = Redis::start().await;
        let mut servers = join_all([
            Redis::replica_of(primary.port),
            Redis::replica_of(primary.port),
        ])
        .await;
        let config = format!(
            "sentinel monitor main 127.0.0.1 {} 2\nsentinel down-after-milliseconds main 1000\n\
             sentinel failover-timeout main 3000",
            primary.port
        );
        servers.insert(0, primary);
        let sentinels = join_all(
            [(); 3].map(|()| Redis::launch(&config, |command| _ = command.arg("--sentinel"))),
        )
        .await;
        let group = Self { servers, sentinels };
        group.whole().await;
        group
    }

    /// Waits until both replicas are in step with the primary that every Sentinel names.
    pub async fn whole(&self) {
        until(async || {
            let primary = &self.servers[self.primary().await];
            let view = format!(
                "status=ok,address=127.0.0.1:{},slaves=2,sentinels=3",
                primary.port
            );
            let agreed = join_all(
                self.sentinels
                    .iter()
                    .map(|sentinel| sentinel.says("INFO sentinel", &view)),
            )
            .await;
            let replication: String = primary
                .try_run("INFO replication")
                .await
                .unwrap_or_default();
            !agreed.contains(&false) && replication.matches("state=online").count() == 2
        })
        .await;
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/main", addresses(&self.sentinels))
    }

    /// The position of the primary that the first Sentinel names.
    pub async fn primary(&self) -> usize {
        let (_, port): (String, u16) = self.sentinels[0]
            .run("SENTINEL GET-MASTER-ADDR-BY-NAME main")
            .await;
        self.servers
            .iter()
            .position(|server| server.port == port)
            .unwrap()
    }

    pub async fn fail_over(&self) {
        let old = self.primary().await;
        until(async || {
            self.sentinels[0]
                .try_run::<()>("SENTINEL FAILOVER main")
                .await
                .is_ok()
                || self.primary().await != old
        })
        .await;
        until(async || self.primary().await != old).await;
    }
}
