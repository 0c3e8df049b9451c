//! This build beside another, which `BASELINE` names, in turns.

use crate::{
    load::{Outcome, Shape, in_turns, micros},
    peers::{SHAPES, sets},
    servers::{Server, Store},
    wanted,
};

pub async fn compare() {
    let baseline = std::env::var_os("BASELINE").expect("BASELINE names another build of latchd");
    let pair = async |store, nodes| {
        let other = Server::build_of_latchd(&baseline, store, nodes, &[]);
        <[_; 2]>::from(tokio::join!(Server::latchd(store, nodes, &[]), other))
    };
    println!("| This build ÷ the other | cycles/s | CPU/cycle |\n|---|--:|--:|");
    for store in [Store::File, Store::Redis, Store::Memory] {
        let servers = pair(store, 1).await;
        for (name, shape) in SHAPES {
            row(&format!("{store}, {name}"), async |turn| {
                shape.run(&servers[turn]).await
            })
            .await;
        }
        row(&format!("{store}, sets of 100"), async |turn| {
            sets(&servers[turn], 100).await
        })
        .await;
    }
    let servers = pair(Store::Redis, 3).await;
    row("redis, hot over 3 nodes", async |turn| {
        Shape::Hot(64).run(&servers[turn]).await
    })
    .await;
    row("redis, spread over 3 nodes", async |turn| {
        Shape::Spread.run(&servers[turn]).await
    })
    .await;
    println!();
}

async fn row(title: &str, run: impl AsyncFnMut(usize) -> Outcome) {
    if wanted(title) {
        let [own, other] = in_turns(title, 2, run).await[..] else {
            unreachable!()
        };
        let cpu = |outcome: Outcome| outcome.cpu_per_cycle.map(micros).iter().sum::<f64>();
        println!(
            "| {title} | {:.2} | {:.2} |",
            own.rate / other.rate,
            cpu(own) / cpu(other)
        );
    }
}
