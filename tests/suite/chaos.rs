//! The real binary on real Redis processes, under random faults, with its history checked.
//!
//! `FAULTS` sets how many faults each deployment gets, and `SEED` their order.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    history::{self, Answer, Ask, Call, Clients, System, USUAL_TERM},
    support::{Cluster, Node, Process, Proxy, Redis, Reply, Sentinels, Traffic, nodes, until},
};

#[derive(Debug, Clone, Copy)]
enum Fault {
    KillNode,
    RestartNodesInTurn,
    PauseNode,
    CutLink,
    HoldLink,
    Flush,
    EmptyRestart,
    OldSnapshot,
    PausePrimary,
    KillPrimary,
    FailOver,
    MoveSlot,
}

enum Deployment {
    /// Each node has its own proxy.
    Single(Box<Redis>, Vec<Proxy>),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

#[tokio::test]
async fn single_redis() {
    use Fault::*;
    let redis = Redis::start().await;
    let proxies = join_all([(); 3].map(|()| Proxy::to(redis.port))).await;
    let nodes = join_all(
        proxies
            .iter()
            .map(async |proxy| Node::start(&["--store", &proxy.url("redis")]).await),
    )
    .await;
    let faults = [
        FailOver,
        CutLink,
        OldSnapshot,
        KillNode,
        Flush,
        HoldLink,
        EmptyRestart,
        PauseNode,
        PausePrimary,
        RestartNodesInTurn,
    ];
    endure(
        "single",
        Deployment::Single(redis.into(), proxies),
        nodes,
        &faults,
    )
    .await;
}

#[tokio::test]
async fn sentinel() {
    use Fault::*;
    let sentinels = Sentinels::start().await;
    let nodes = nodes::<3>(&sentinels.url()).await;
    let faults = [
        FailOver,
        KillPrimary,
        RestartNodesInTurn,
        PausePrimary,
        Flush,
        KillNode,
    ];
    endure(
        "sentinel",
        Deployment::Sentinel(sentinels),
        nodes.into(),
        &faults,
    )
    .await;
}

#[tokio::test]
async fn cluster() {
    use Fault::*;
    let cluster = Cluster::start().await;
    let nodes = nodes::<3>(&cluster.url()).await;
    let faults = [
        KillPrimary,
        MoveSlot,
        FailOver,
        Flush,
        PausePrimary,
        KillNode,
    ];
    endure(
        "cluster",
        Deployment::Cluster(cluster),
        nodes.into(),
        &faults,
    )
    .await;
}

async fn endure(name: &str, mut deployment: Deployment, mut nodes: Vec<Node>, kinds: &[Fault]) {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (count, seed) = (setting("FAULTS", 4), setting("SEED", 0));
    let mut rng = Rng::with_seed(seed as u64);
    let urls = nodes.iter().map(|node| node.url.clone()).collect();
    let service = Http {
        client: nodes[0].http.clone(),
        urls,
        partitioned: matches!(deployment, Deployment::Cluster(_)),
    };
    let clients = Clients::new(&service, 48);

    let paces = [[8; 20].as_slice(), &[1500; 6]].concat();
    let workers = join_all(
        paces
            .iter()
            .map(|pace| clients.work(rng.fork(), Duration::from_millis(*pace)))
            .collect::<Vec<_>>(),
    );
    let lines = clients.form_lines(rng.fork());
    let faults = async {
        for fault in kinds.iter().cycle().skip(seed).take(count) {
            sleep(Duration::from_millis(rng.u64(500..1500))).await;
            println!("{name}: {fault:?}");
            deployment.inject(*fault, &mut nodes, &mut rng).await;
            // A moment in which no node has noticed yet must not pass for a recovery.
            sleep(Duration::from_millis(500)).await;
            join_all(nodes.iter().map(Node::ready)).await;
        }
        clients.stopping.set(true);
    };
    tokio::join!(workers, lines, faults);

    let history = clients.finish();
    let found = history::check(&history);
    println!(
        "{name}: {count} faults, {} operations ({} unknown), {} grants; {} overlaps, {} falling fences, {} lost leases, \
         {} out of order, {} keys not linearizable; longest pause {:.2?}",
        history.operations,
        history.unknown,
        history.tenures.len(),
        found.overlaps.len(),
        found.falling_fences.len(),
        found.lost_leases.len(),
        found.overtakings.len(),
        found.unlinearizable.len(),
        found.longest_pause,
    );
    assert!(found.faults().is_empty(), "{}", found.faults()[0]);
    assert!(
        history.tenures.len() > 100 && history.unknown > 0,
        "the faults met no traffic"
    );
}

impl Deployment {
    async fn inject(&mut self, fault: Fault, nodes: &mut [Node], rng: &mut Rng) {
        let (node, length) = (
            rng.usize(..nodes.len()),
            Duration::from_millis(rng.u64(300..3500)),
        );
        match (fault, &mut *self) {
            (Fault::KillNode, _) => nodes[node].restart().await,
            (Fault::RestartNodesInTurn, _) => {
                for node in &mut *nodes {
                    node.process.signal(Signal::SIGTERM);
                    node.process.ended().await.ok();
                    node.restart().await;
                    node.ready().await;
                }
            }
            (Fault::PauseNode, _) => {
                pause(&nodes[node].process, length.min(Duration::from_secs(1))).await
            }
            (Fault::CutLink | Fault::HoldLink, Self::Single(_, proxies)) => {
                proxies[node].set(if matches!(fault, Fault::CutLink) {
                    Traffic::Cut
                } else {
                    Traffic::Held
                });
                sleep(length).await;
                proxies[node].set(Traffic::Flowing);
            }
            (Fault::Flush, _) => self.primary(rng).await.exec("FLUSHALL").await,
            (Fault::PausePrimary, _) => pause(&self.primary(rng).await.process, length).await,
            (Fault::EmptyRestart | Fault::OldSnapshot, Self::Single(redis, _)) => {
                redis.exec("SAVE").await;
                sleep(length / 2).await;
                matches!(fault, Fault::EmptyRestart).then(|| redis.forget_snapshot());
                redis.restart().await;
            }
            (Fault::KillPrimary, _) => {
                let primary = self.primary(rng).await;
                primary.process.kill();
                sleep(Duration::from_secs(1) + length).await;
                primary.forget_snapshot();
                primary.restart().await;
            }
            (Fault::FailOver, Self::Single(redis, proxies)) => {
                let stale = Redis::replica_of(redis.port).await;
                stale.exec("REPLICAOF NO ONE").await;
                sleep(length / 2).await;
                proxies.iter().for_each(|proxy| proxy.redirect(stale.port));
                **redis = stale;
            }
            (Fault::FailOver, Self::Sentinel(sentinels)) => sentinels.fail_over().await,
            (Fault::FailOver, Self::Cluster(cluster)) => {
                let replica = &cluster.servers[rng.choice(cluster.positions(false).await).unwrap()];
                until(async || {
                    replica
                        .try_run::<()>("CLUSTER FAILOVER FORCE")
                        .await
                        .is_err()
                })
                .await;
            }
            (Fault::MoveSlot, Self::Cluster(cluster)) => {
                let mut primaries = Vec::new();
                for position in cluster.positions(true).await {
                    primaries.push((
                        cluster.servers[position].run::<usize>("DBSIZE").await,
                        position,
                    ));
                }
                primaries.sort();
                cluster
                    .move_a_slot(primaries[2].1, primaries[0].1, sleep(length))
                    .await;
            }
            _ => unreachable!("{fault:?} does not suit this deployment"),
        }
        // The promises make an exception of a lease that Redis loses after its node has died.
        if matches!(fault, Fault::KillNode | Fault::RestartNodesInTurn) {
            sleep(USUAL_TERM).await;
        }
        match self {
            Self::Single(..) => {}
            Self::Sentinel(sentinels) => sentinels.whole().await,
            Self::Cluster(cluster) => cluster.whole().await,
        }
    }

    async fn primary(&mut self, rng: &mut Rng) -> &mut Redis {
        match self {
            Self::Single(redis, _) => redis,
            Self::Sentinel(sentinels) => {
                let position = sentinels.primary().await;
                &mut sentinels.servers[position]
            }
            Self::Cluster(cluster) => {
                let position = rng.choice(cluster.positions(true).await).unwrap();
                &mut cluster.servers[position]
            }
        }
    }
}

async fn pause(process: &Process, length: Duration) {
    process.signal(Signal::SIGSTOP);
    sleep(length).await;
    process.signal(Signal::SIGCONT);
}

struct Http {
    client: reqwest::Client,
    urls: Vec<String>,
    partitioned: bool,
}

impl System for Http {
    fn nodes(&self) -> usize {
        self.urls.len()
    }

    fn run_of(&self, _: usize) -> u64 {
        0
    }

    fn is_partitioned(&self) -> bool {
        self.partitioned
    }

    async fn call(&self, node: usize, call: Call<'_>) -> Answer {
        let span = |duration: Duration| format!("{}ms", duration.as_millis());
        let (method, keys, mut body) = match call {
            Call::Acquire(ask, ticket) => {
                let Ask {
                    id,
                    shared,
                    limit,
                    ttl,
                    wait,
                    min_hold,
                    ..
                } = *ask;
                let body = json!({
                    "lease": ask.lease(), "owner": id.to_string(), "mode": shared.then_some("shared"), "limit": limit,
                    "ttl": span(ttl), "wait": span(wait), "min_hold": span(min_hold), "ticket": ticket,
                });
                (Method::POST, ask.keys.clone(), body)
            }
            Call::Renew(ask) => (
                Method::PATCH,
                ask.keys.clone(),
                json!({"lease": ask.lease()}),
            ),
            Call::Release(ask) => (
                Method::DELETE,
                ask.keys.clone(),
                json!({"lease": ask.lease()}),
            ),
            Call::Force(ask, fence) => (
                Method::DELETE,
                ask.keys.clone(),
                json!({"force": true, "fence": fence}),
            ),
            Call::Inspect(key) => (Method::GET, vec![key.into()], json!({})),
        };
        let mut url = format!("{}/locks", self.urls[node]);
        match &keys[..] {
            [key] => url = format!("{url}/{key}"),
            _ => body["keys"] = json!(keys),
        }
        let Ok(reply) = Reply::try_to(self.client.request(method.clone(), url).json(&body)).await
        else {
            return Answer::Unknown(None);
        };
        match reply.status {
            200 if method == Method::GET => {
                let id = |holder: &Value| holder["owner"].as_str().unwrap().parse().unwrap();
                Answer::State(
                    reply.body["holders"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(id)
                        .collect(),
                    reply.number("waiting"),
                )
            }
            200 | 201 => {
                let fences = keys.iter().map(|key| {
                    reply.body["fences"][key]
                        .as_u64()
                        .unwrap_or_else(|| reply.fence())
                });
                Answer::Granted(
                    fences.collect(),
                    Duration::from_millis(reply.number("waited_ms") + reply.number("ttl_ms")),
                )
            }
            204 => Answer::Done,
            409 | 410 => Answer::Refused,
            503 => Answer::Unknown(
                reply.body["ticket"]
                    .as_str()
                    .map(|ticket| ticket.parse().unwrap()),
            ),
            _ => panic!("{reply:?}"),
        }
    }
}
