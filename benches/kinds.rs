//! Each kind of lock at a usual size and at ten times that, as time for each holder, key or event.

use std::time::Instant;

use futures_util::future::join_all;
use tokio::task::{LocalSet, spawn_local};

use crate::{
    clients::SetLocker,
    load::{Client, Outcome, RUN, in_turns},
    peers::sets,
    servers::{Server, Store},
    wanted,
    wire::Connection,
};

const SIZES: [usize; 2] = [100, 1000];

pub async fn scale() {
    println!("| µs for each | 100 | 1,000 | ratio |\n|---|--:|--:|--:|");
    for store in [Store::File, Store::Redis, Store::Memory] {
        let kinds = [
            "reader",
            "semaphore holder",
            "reader, one at a time",
            "key of a set",
            "pick from a pool",
            "delivered event",
        ];
        let kinds: Vec<_> = kinds
            .into_iter()
            .filter(|kind| wanted(&format!("{store} {kind}")))
            .collect();
        if kinds.is_empty() {
            continue;
        }
        let server = Server::latchd(store, 1, &[]).await;
        for kind in kinds {
            let title = format!("{store}: {kind}");
            let run = async |turn: usize| match kind {
                "reader" => holders(&server, SIZES[turn], "mode=shared", true).await,
                "semaphore holder" => {
                    holders(
                        &server,
                        SIZES[turn],
                        &format!("limit={}", SIZES[turn]),
                        true,
                    )
                    .await
                }
                "reader, one at a time" => {
                    holders(&server, SIZES[turn], "mode=shared", false).await
                }
                "key of a set" => sets(&server, SIZES[turn]).await,
                "pick from a pool" => picks(&server, SIZES[turn]).await,
                _ => events(&server, SIZES[turn]).await,
            };
            let [usual, large] = in_turns(&title, 2, run).await[..] else {
                unreachable!()
            };
            println!(
                "| {title} | {:.2} | {:.2} | {:.2} |",
                1e6 / usual.rate,
                1e6 / large.rate,
                usual.rate / large.rate
            );
        }
    }
    println!();
}

/// `count` clients all take one key, and then all give it back.
async fn holders(server: &Server, count: usize, query: &str, at_once: bool) -> Outcome {
    let mut clients = join_all((0..count).map(async |_| {
        (
            Connection::open(server.ports[0]).await,
            uuid::Uuid::new_v4(),
        )
    }))
    .await;
    let (started, mut cycles) = (Instant::now(), 0);
    while started.elapsed() < RUN {
        for (method, query) in [("POST", query), ("DELETE", "")] {
            for wave in clients.chunks_mut(if at_once { count } else { 1 }) {
                let call = async |(http, lease): &mut (Connection, _)| {
                    http.ok(
                        format_args!("{method} /locks/pool?lease={lease}&{query}"),
                        "",
                    )
                    .await;
                };
                join_all(wave.iter_mut().map(call)).await;
            }
        }
        cycles += count;
    }
    Outcome {
        rate: cycles as f64 / started.elapsed().as_secs_f64(),
        ..Outcome::default()
    }
}

/// One client takes any key of a pool of `size`, half of which is taken, and gives it back.
async fn picks(server: &Server, size: usize) -> Outcome {
    let mut taken = SetLocker::new(server.ports[0], "pool", size / 2).await;
    taken.acquire().await;
    let keys: Vec<_> = (0..size).map(|number| format!("pool/{number}")).collect();
    let (body, free) = (
        serde_json::json!({"keys": keys, "pick": 1}).to_string(),
        &keys[size / 2],
    );
    let mut http = Connection::open(server.ports[0]).await;
    let (started, mut cycles) = (Instant::now(), 0);
    while started.elapsed() < RUN {
        let lease = uuid::Uuid::new_v4();
        http.ok(format_args!("POST /locks?lease={lease}"), &body)
            .await;
        http.ok(format_args!("DELETE /locks/{free}?lease={lease}"), "")
            .await;
        cycles += 1;
    }
    let rate = f64::from(cycles) / started.elapsed().as_secs_f64();
    taken.release().await;
    Outcome {
        rate,
        ..Outcome::default()
    }
}

/// `count` streams follow a key that one client takes and frees, in bursts that each stream must have read.
async fn events(server: &Server, count: usize) -> Outcome {
    const BURST: usize = 10;
    let follow = async |_| {
        let mut stream = Connection::open(server.ports[0]).await;
        stream
            .send(format_args!("GET /events?prefix=watched"), "")
            .await;
        stream.next_bytes().await;
        stream
    };
    let read_burst = |mut stream: Connection| {
        spawn_local(async move {
            let mut seen = 0;
            while seen < 2 * BURST {
                seen += stream
                    .next_bytes()
                    .await
                    .iter()
                    .filter(|byte| **byte == b'}')
                    .count();
            }
            stream
        })
    };
    let (mut streams, mut locker) = (
        join_all((0..count).map(follow)).await,
        Connection::open(server.ports[0]).await,
    );
    let (started, mut delivered, tasks) = (Instant::now(), 0, LocalSet::new());
    while started.elapsed() < RUN {
        let burst = async {
            let reading = join_all(streams.into_iter().map(read_burst));
            for method in ["POST", "DELETE"].repeat(BURST) {
                locker
                    .ok(
                        format_args!("{method} /locks/watched?lease={}", crate::support::LEASE),
                        "",
                    )
                    .await;
            }
            reading.await.into_iter().map(Result::unwrap).collect()
        };
        streams = tasks.run_until(burst).await;
        delivered += 2 * BURST * count;
    }
    Outcome {
        rate: delivered as f64 / started.elapsed().as_secs_f64(),
        ..Outcome::default()
    }
}
