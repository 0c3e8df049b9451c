//! latchd beside its peers, in turns, with the same durability on both sides.

use futures_util::future::join_all;

use crate::{
    clients::{Protocol, SetLocker},
    load::{Outcome, Shape, in_turns, measure, micros},
    servers::{Server, Store},
    wanted,
};

pub const SHAPES: [(&str, Shape); 3] = [
    ("spread", Shape::Spread),
    ("solo", Shape::Solo),
    ("hot", Shape::Hot(64)),
];

pub async fn compare() {
    for store in [Store::File, Store::Redis, Store::Memory] {
        let shapes: Vec<_> = SHAPES
            .iter()
            .filter(|(shape, _)| wanted(&format!("{store} {shape}")))
            .collect();
        if shapes.is_empty() {
            continue;
        }
        let latchd = Some(Server::latchd(store, 1, &[]).await);
        let servers = match store {
            Store::File => {
                vec![
                    latchd,
                    Server::webdis(store).await,
                    Server::etcd().await,
                    Server::consul(store).await,
                ]
            }
            Store::Redis => vec![
                latchd,
                Server::webdis(store).await,
                Server::redis_itself().await,
            ],
            Store::Memory => vec![
                latchd,
                Server::throttle().await,
                Server::consul(store).await,
            ],
        };
        let servers: Vec<_> = servers
            .into_iter()
            .chain([Server::bare_axum().await])
            .flatten()
            .collect();
        for (name, shape) in shapes {
            // With no lock logic, there is nothing to wait for.
            let servers = &servers[..servers.len() - usize::from(matches!(shape, Shape::Hot(_)))];
            contest(&format!("{store}, {name}"), servers, async |server| {
                shape.run(server).await
            })
            .await;
        }
    }
    if wanted("redis hot 3 nodes") {
        let servers = [
            Some(Server::latchd(Store::Redis, 3, &[]).await),
            Server::webdis(Store::Redis).await,
        ];
        let servers: Vec<_> = servers.into_iter().flatten().collect();
        contest("redis, hot over 3 nodes", &servers, async |server| {
            Shape::Hot(64).run(server).await
        })
        .await;
    }
    if wanted("redis sets") {
        let servers = [
            Server::latchd(Store::Redis, 1, &[]).await,
            Server::redis_itself().await.unwrap(),
        ];
        let run = async |server: &Server| match server.protocol {
            Protocol::Latchd => sets(server, 100).await,
            _ => Shape::Spread.run(server).await,
        };
        contest(
            "redis, sets of 100 against one lock a call, in locks",
            &servers,
            run,
        )
        .await;
    }
}

/// 64 clients, each with a set of its own. The rate and the processor time are for each key.
pub async fn sets(server: &Server, size: usize) -> Outcome {
    let clients =
        join_all((0..64).map(async |client| {
            SetLocker::new(server.ports[0], &format!("set{client}"), size).await
        }))
        .await;
    let outcome = measure(server, clients, false).await;
    Outcome {
        rate: outcome.rate * size as f64,
        cpu_per_cycle: outcome.cpu_per_cycle.map(|cpu| cpu / size as u32),
        ..outcome
    }
}

async fn contest(title: &str, servers: &[Server], run: impl AsyncFn(&Server) -> Outcome) {
    let outcomes = in_turns(title, servers.len(), async |turn| run(&servers[turn]).await).await;
    println!(
        "| {title} | cycles/s | latchd ÷ it | p50 ms | p99 ms | fairness | CPU µs/cycle (+ Redis) |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    for (
        server,
        Outcome {
            rate,
            p50,
            p99,
            fairness,
            cpu_per_cycle: [front, redis],
        },
    ) in servers.iter().zip(&outcomes)
    {
        let redis = if redis.is_zero() {
            String::new()
        } else {
            format!(" + {:.1}", micros(*redis))
        };
        let (ratio, p50, p99, front) = (
            outcomes[0].rate / rate,
            micros(*p50) / 1e3,
            micros(*p99) / 1e3,
            micros(*front),
        );
        println!(
            "| {} | {rate:.0} | {ratio:.2} | {p50:.2} | {p99:.2} | {fairness:.2} | {front:.1}{redis} |",
            server.name
        );
    }
    println!();
}
