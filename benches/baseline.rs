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
    println!("| This build ÷ the other | cycles/s | its CPU/cycle | Redis's |\n|---|--:|--:|--:|");
    for store in [Store::File, Store::Redis, Store::Memory] {
        let rows = ["spread", "solo", "hot", "sets of 100"];
        if !rows.iter().any(|row| wanted(&format!("{store}, {row}"))) {
            continue;
        }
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
    for (name, shape) in [("hot", Shape::Hot(64)), ("spread", Shape::Spread)] {
        let title = format!("redis, {name} over 3 nodes");
        if wanted(&title) {
            let servers = pair(Store::Redis, 3).await;
            row(&title, async |turn| shape.run(&servers[turn]).await).await;
        }
    }
    println!();
}

async fn row(title: &str, run: impl AsyncFnMut(usize) -> Outcome) {
    if wanted(title) {
        let [own, other] = in_turns(title, 2, run).await[..] else {
            unreachable!()
        };
        let cpu = |part: usize| micros(own.cpu_per_cycle[part]) / micros(other.cpu_per_cycle[part]);
        let redis = Some(cpu(1))
            .filter(|ratio| ratio.is_finite())
            .map_or(String::new(), |ratio| format!("{ratio:.2}"));
        println!(
            "| {title} | {:.2} | {:.2} | {redis} |",
            own.rate / other.rate,
            cpu(0)
        );
    }
}
