//! What happens with many waiters, many leases, and a long time.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::{
    clients::{Locker, SetLocker},
    load::{Client, Shape, in_turns, progress},
    servers::{Server, Store, disk_bytes, resident_bytes},
    support::until,
    wanted,
    wire::Connection,
};

const STORES: [Store; 3] = [Store::File, Store::Redis, Store::Memory];
const LEASES: usize = 1_000_000;
const WAITERS: usize = 10_000;

pub async fn measure() {
    println!("| Growth | |\n|---|--:|");
    for store in STORES {
        if wanted(&format!("{store} waiters")) {
            many_waiters(store).await;
        }
        if wanted(&format!("{store} leases")) {
            many_leases(store).await;
        }
    }
    for nodes in [1, 3].into_iter().filter(|_| wanted("redis long terms")) {
        long_terms(nodes).await;
    }
    println!();
}

/// A term over 30 s is copied to the state folder, and to every other node.
async fn long_terms(nodes: usize) {
    let server = Server::latchd(Store::Redis, nodes, &[]).await;
    let spread = in_turns("terms", 2, async |turn| {
        let term = |_, client: &mut Locker| client.query = format!("ttl={}", ["30s", "5m"][turn]);
        Shape::Spread.run_with(&server, term).await
    })
    .await;
    println!(
        "| redis: spread with `ttl=5m` ÷ with 30 s, nodes: {nodes} | {:.0}% |",
        100.0 * spread[1].rate / spread[0].rate
    );
}

async fn many_waiters(store: Store) {
    let server = Server::latchd(store, 1, &[]).await;
    let hot = in_turns("waiters", 2, async |turn| {
        Shape::Hot([200, 2000][turn]).run(&server).await
    })
    .await;
    println!(
        "| {store}: hand-overs with 2,000 waiters ÷ with 200 | {:.0}% |",
        100.0 * hot[1].rate / hot[0].rate
    );

    let ranked = in_turns("priorities", 2, async |turn| {
        let rank = |number: usize, client: &mut Locker| {
            client.query = format!("wait=5m&priority={}", number % 100)
        };
        Shape::Hot([WAITERS / 10, WAITERS][turn])
            .run_with(&server, rank)
            .await
    })
    .await;
    println!(
        "| {store}: hand-overs with 10,000 waiters of mixed priorities ÷ with 1,000 | {:.0}% |",
        100.0 * ranked[1].rate / ranked[0].rate
    );

    fill(&server, WAITERS).await;
    for (keys, name) in [(1, "one key"), (WAITERS, "10,000 keys")] {
        let mut waiters = Vec::new();
        for waiter in 0..WAITERS {
            let (mut http, key) = (Connection::open(server.ports[0]).await, waiter % keys);
            http.send(
                format_args!("POST /locks/orders/{}/{}?wait=10m", key / 1000, key % 1000),
                "",
            )
            .await;
            waiters.push(http);
        }
        until(async || server.nodes[0].metric("waiters").await == WAITERS as f64).await;
        let (before, idle) = (server.cpu(), Duration::from_secs(5));
        sleep(idle).await;
        let used = server.cpu().iter().sum::<Duration>() - before.iter().sum::<Duration>();
        println!(
            "| {store}: a core's share for 10,000 idle waiters on {name} | {:.1}% |",
            100.0 * used.div_duration_f64(idle)
        );
        drop(waiters);
        until(async || server.nodes[0].metric("waiters").await == 0.0).await;
    }
}

async fn many_leases(store: Store) {
    let (mut full, empty) =
        tokio::join!(Server::latchd(store, 1, &[]), Server::latchd(store, 1, &[]));
    fill(&full, LEASES).await;
    let each = |process| resident_bytes(process) / LEASES as f64;
    let in_redis = full.redis.as_ref().map_or(String::new(), |redis| {
        format!(" + {:.0} in Redis", each(&redis.process))
    });
    println!(
        "| {store}: bytes of memory for each of 1,000,000 leases | {:.0}{in_redis} |",
        each(&full.nodes[0].process)
    );
    let spread = in_turns("leases", 2, async |turn| {
        Shape::Spread.run([&empty, &full][turn]).await
    })
    .await;
    println!(
        "| {store}: spread with them ÷ with none | {:.0}% |",
        100.0 * spread[1].rate / spread[0].rate
    );

    let (started, node) = (Instant::now(), &mut full.nodes[0]);
    let event = match (store, &full.redis) {
        (Store::File, _) => (node.restart().await, "kill -9").1,
        (_, Some(redis)) => (redis.exec("FLUSHALL").await, "FLUSHALL").1,
        _ => return,
    };
    until(async || node.post("orders/999/999").await.status == 409).await;
    let took = started.elapsed();
    let kept: std::collections::HashSet<_> = node
        .list("prefix=orders/&page_size=1000")
        .await
        .concat()
        .into_iter()
        .collect();
    println!(
        "| {store}: back after {event} with them | {:.1} s, {} lost |",
        took.as_secs_f64(),
        LEASES - kept.len()
    );
}

pub async fn fill(server: &Server, leases: usize) {
    progress(&format!("taking {leases} leases"));
    for batch in 0..leases / 1000 {
        SetLocker::new(server.ports[0], &format!("orders/{batch}"), 1000)
            .await
            .acquire()
            .await;
    }
}

/// Ten minutes of new keys, a third of them left to expire, on all stores at once.
pub async fn soak() {
    let servers = join_all(STORES.map(async |store| Server::latchd(store, 1, &[]).await)).await;
    let end = Instant::now() + Duration::from_secs(601);
    let churn = async |server: &Server, client: usize| {
        let (mut http, mut cycles) = (Connection::open(server.ports[0]).await, 0);
        while Instant::now() < end {
            let (key, lease) = (format!("soak/{client}/{cycles}"), uuid::Uuid::new_v4());
            if cycles % 3 == 0 {
                http.ok(format_args!("POST /locks/{key}?ttl=100ms"), "")
                    .await;
            } else {
                let key = if client < 2 { "hot" } else { &key };
                http.ok(format_args!("POST /locks/{key}?wait=30s&lease={lease}"), "")
                    .await;
                http.ok(format_args!("DELETE /locks/{key}?lease={lease}"), "")
                    .await;
            }
            cycles += 1;
        }
        cycles
    };
    let report = async {
        println!(
            "| Soak, MB | file: memory | disk | redis: memory | Redis | memory: memory |\n|---|--:|--:|--:|--:|--:|"
        );
        for minute in 1..=10 {
            sleep(Duration::from_secs(60)).await;
            let [file, redis, memory] =
                [0, 1, 2].map(|store| resident_bytes(&servers[store].nodes[0].process) / 1e6);
            let (disk, in_redis) = (
                disk_bytes(servers[0].folder.path()) / 1e6,
                resident_bytes(&servers[1].redis.as_ref().unwrap().process) / 1e6,
            );
            println!(
                "| minute {minute} | {file:.1} | {disk:.1} | {redis:.1} | {in_redis:.1} | {memory:.1} |"
            );
        }
    };
    let clients = servers
        .iter()
        .flat_map(|server| (0..8).map(move |client| churn(server, client)));
    println!(
        "\n{} grants in all.\n",
        tokio::join!(join_all(clients), report)
            .0
            .iter()
            .sum::<usize>()
    );
}
