//! Real Redis processes: single, under Sentinels, or in a Cluster.

use std::process::Command;

use futures_util::future::join_all;
use redis::{AsyncConnectionConfig, FromRedisValue, RedisResult};
use tempfile::TempDir;

use super::{FakeClock, Process, Proxy, Traffic, free_port, until};

pub struct Redis {
    pub process: Process,
    pub port: u16,
    pub folder: TempDir,
    command: Command,
}

impl Redis {
    pub async fn start() -> Self {
        Self::with("").await
    }

    /// With these lines of configuration. `TEST_REDIS` names another server, such as `valkey-server`.
    pub async fn with(config: &str) -> Self {
        Self::launch(config, |_| {}).await
    }

    pub async fn on_clock(clock: &FakeClock) -> Self {
        Self::launch("", |command| clock.install(command)).await
    }

    async fn launch(config: &str, adjust: impl FnOnce(&mut Command)) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let base = format!(
            "bind 127.0.0.1\nport {port}\nsave \"\"\nrepl-diskless-sync-delay 0\nenable-debug-command yes"
        );
        std::fs::write(
            folder.path().join("redis.conf"),
            format!("{base}\n{config}\n"),
        )
        .unwrap();
        let mut command =
            Command::new(std::env::var("TEST_REDIS").unwrap_or("redis-server".into()));
        adjust(
            command
                .current_dir(&folder)
                .arg(folder.path().join("redis.conf")),
        );
        let redis = Self {
            process: Process::spawn(&mut command),
            port,
            folder,
            command,
        };
        redis.answers().await;
        redis
    }

    /// A replica of whatever listens on `port`, once it is in step.
    pub async fn replica_of(port: u16) -> Self {
        let replica = Self::start().await;
        replica.exec(&format!("REPLICAOF 127.0.0.1 {port}")).await;
        until(async || replica.is_synced_replica().await).await;
        replica
    }

    /// Kills it, and starts it again with its last snapshot or with nothing.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.answers().await;
    }

    pub fn forget_snapshot(&self) {
        std::fs::remove_file(self.folder.path().join("dump.rdb")).ok();
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub async fn run<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_run(line)
            .await
            .unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    pub async fn exec(&self, line: &str) {
        self.run::<redis::Value>(line).await;
    }

    /// Words are split at spaces, so `""` stands for an empty one.
    pub async fn try_run<T: FromRedisValue>(&self, line: &str) -> RedisResult<T> {
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(super::PATIENCE));
        let mut connection = redis::Client::open(self.url())?
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        let words: Vec<_> = line.split(' ').map(|word| word.trim_matches('"')).collect();
        redis::cmd(words[0])
            .arg(&words[1..])
            .query_async(&mut connection)
            .await
    }

    pub async fn says(&self, line: &str, words: &str) -> bool {
        self.try_run::<String>(line)
            .await
            .is_ok_and(|reply| reply.contains(words))
    }

    pub async fn is_primary(&self) -> bool {
        self.says("INFO replication", "role:master").await
    }

    pub async fn is_synced_replica(&self) -> bool {
        self.says("INFO replication", "master_link_status:up").await
    }

    async fn answers(&self) {
        until(async || {
            self.try_run::<String>("PING")
                .await
                .map_or_else(|error| error.code() == Some("NOAUTH"), |_| true)
        })
        .await;
    }
}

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

/// Three shards, each with a replica.
pub struct Cluster {
    pub servers: Vec<Redis>,
}

impl Cluster {
    pub async fn start() -> Self {
        let bus_ports = [(); 6].map(|()| free_port());
        let config = |port| {
            format!(
                "cluster-enabled yes\ncluster-port {port}\ncluster-node-timeout 1500\ncluster-replica-validity-factor 0"
            )
        };
        let servers = join_all(bus_ports.map(async |port| Redis::with(&config(port)).await)).await;
        for (shard, slots) in ["0 5460", "5461 10922", "10923 16383"].iter().enumerate() {
            servers[shard]
                .exec(&format!("CLUSTER SET-CONFIG-EPOCH {}", shard + 1))
                .await;
            servers[shard]
                .exec(&format!("CLUSTER ADDSLOTSRANGE {slots}"))
                .await;
        }
        for (position, server) in servers.iter().enumerate() {
            for (other, bus_port) in servers.iter().zip(bus_ports).take(position) {
                server
                    .exec(&format!("CLUSTER MEET 127.0.0.1 {} {bus_port}", other.port))
                    .await;
            }
        }
        for (primary, replica) in servers.iter().zip(&servers[3..]) {
            let order = format!(
                "CLUSTER REPLICATE {}",
                primary.run::<String>("CLUSTER MYID").await
            );
            until(async || replica.try_run::<()>(&order).await.is_ok()).await;
        }
        let cluster = Self { servers };
        cluster.whole().await;
        cluster
    }

    /// Waits until every shard has a primary and a replica in step, and everyone knows it.
    pub async fn whole(&self) {
        until(async || {
            let mut replicas = 0;
            for server in &self.servers {
                let view: String = server.try_run("CLUSTER NODES").await.unwrap_or_default();
                if view.matches("slave").count() != 3
                    || view.contains("fail")
                    || !server.says("CLUSTER INFO", "state:ok").await
                {
                    return false;
                }
                replicas += usize::from(server.is_synced_replica().await);
            }
            replicas == 3
        })
        .await;
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://{}", addresses(&self.servers[..2]))
    }

    /// The positions of the primaries, or of the replicas.
    pub async fn positions(&self, primary: bool) -> Vec<usize> {
        let roles = join_all(self.servers.iter().map(Redis::is_primary)).await;
        (0..roles.len())
            .filter(|position| roles[*position] == primary)
            .collect()
    }

    /// Moves the slot of one of `from`'s hashes to `to`, and runs `midway` once only the hash has moved.
    pub async fn move_a_slot(&self, from: usize, to: usize, midway: impl Future<Output = ()>) {
        let (source, target) = (&self.servers[from], &self.servers[to]);
        let hash: String = source.run("RANDOMKEY").await;
        let hash = hash.trim_end_matches(":history");
        let slot: u16 = source.run(&format!("CLUSTER KEYSLOT {hash}")).await;
        let (source_id, target_id): (String, String) = (
            source.run("CLUSTER MYID").await,
            target.run("CLUSTER MYID").await,
        );
        target
            .exec(&format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"))
            .await;
        source
            .exec(&format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"))
            .await;
        source
            .exec(&format!("MIGRATE 127.0.0.1 {} {hash} 0 5000", target.port))
            .await;
        midway.await;
        source
            .exec(&format!(
                "MIGRATE 127.0.0.1 {} {hash}:history 0 5000",
                target.port
            ))
            .await;
        for server in [target, source] {
            server
                .exec(&format!("CLUSTER SETSLOT {slot} NODE {target_id}"))
                .await;
        }
    }
}

/// A Cluster of any shape, whose bus can be cut while clients still reach every node.
pub struct SplitCluster {
    /// The primaries, and then the replicas.
    pub servers: Vec<Redis>,
    bus: Vec<Proxy>,
}

impl SplitCluster {
    /// All the `replicas` follow the first shard.
    pub async fn start(shards: usize, replicas: usize) -> Self {
        let (mut servers, mut bus) = (Vec::<Redis>::new(), Vec::<Proxy>::new());
        for position in 0..shards + replicas {
            let bus_port = free_port();
            let door = Proxy::to(bus_port).await;
            let config = format!(
                "cluster-enabled yes\ncluster-node-timeout 1500\ncluster-port {bus_port}\n\
                 cluster-announce-ip 127.0.0.1\ncluster-announce-bus-port {}",
                door.port
            );
            let server = Redis::with(&config).await;
            if position < shards {
                let [first, end] = [position, position + 1].map(|shard| shard * 16384 / shards);
                server
                    .exec(&format!("CLUSTER SET-CONFIG-EPOCH {}", position + 1))
                    .await;
                server
                    .exec(&format!("CLUSTER ADDSLOTSRANGE {first} {}", end - 1))
                    .await;
            }
            for (other, door) in servers.iter().zip(&bus) {
                server
                    .exec(&format!(
                        "CLUSTER MEET 127.0.0.1 {} {}",
                        other.port, door.port
                    ))
                    .await;
            }
            servers.push(server);
            bus.push(door);
        }
        let first: String = servers[0].run("CLUSTER MYID").await;
        for replica in &servers[shards..] {
            let order = format!("CLUSTER REPLICATE {first}");
            until(async || replica.try_run::<()>(&order).await.is_ok()).await;
            until(async || replica.is_synced_replica().await).await;
        }
        for server in &servers {
            until(async || {
                let view: String = server.run("CLUSTER NODES").await;
                view.matches("slave").count() == replicas
                    && server.says("CLUSTER INFO", "state:ok").await
            })
            .await;
        }
        Self { servers, bus }
    }

    pub fn cut_the_bus(&self) {
        self.bus.iter().for_each(|door| door.set(Traffic::Cut));
    }

    /// A URL that names only the server at `position`.
    pub fn url(&self, position: usize) -> String {
        format!(
            "redis+cluster://{}",
            addresses(&self.servers[position..=position])
        )
    }
}

fn addresses(servers: &[Redis]) -> String {
    servers
        .iter()
        .map(|server| format!("127.0.0.1:{}", server.port))
        .collect::<Vec<_>>()
        .join(",")
}
