//! The real service and rules on several nodes, in virtual time, under random faults.
//!
//! `SEEDS=0..100000` widens the run, and `SEEDS=17..18` replays one failure exactly. `TRACE=1` adds
//! every fault and write.

pub mod store;
pub mod world;

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;

use tokio::time::{sleep, timeout};

use self::{
    store::{LinkState, Simulated},
    world::World,
};
use crate::history::{self, Clients, History, LONGEST_TERM, System};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn in_virtual_time<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(future)
}

/// Says what happens, when `TRACE` is set for a replay.
pub fn trace(what: std::fmt::Arguments) {
    static TRACING: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::env::var_os("TRACE").is_some());
    if *TRACING {
        println!("{what}");
    }
}

async fn simulate(seed: u64) -> History {
    let mut rng = Rng::with_seed(seed);
    let store = Simulated::new(if rng.u8(..3) == 0 { 3 } else { 1 }, rng.fork());
    (store.lock().flaky, store.lock().mute) = (rng.u8(..4) > 0, rng.u8(..8) == 0);
    let delays: Vec<_> = (0..rng.usize(1..=3))
        .map(|_| ms([0, 1, 3, 15][rng.usize(..4)]))
        .collect();
    let world = World::new(store, &delays);
    let clients = Clients::new(&world, rng.usize(3..=6));

    let workers =
        join_all([60, 200, 200, 800, 2000, 2000].map(|pace| clients.work(rng.fork(), ms(pace))));
    let lines = clients.form_lines(rng.fork());
    let faults = async {
        sleep(ms(2500)).await;
        for _ in 0..3 {
            inject_fault(&world, &mut rng).await;
        }
        clients.stopping.set(true);
    };
    let finished = timeout(Duration::from_secs(300), async {
        tokio::join!(workers, lines, faults)
    })
    .await;
    assert!(finished.is_ok(), "seed {seed}: the clients are stuck");

    // Nothing may be left behind, whoever died on the way.
    world.store.lock().flaky = false;
    sleep(3 * LONGEST_TERM).await;
    let left: Vec<_> = world
        .store
        .lock()
        .partitions
        .iter()
        .flat_map(|partition| partition.model.table().scan("", "", 10).records)
        .collect();
    assert!(
        left.is_empty(),
        "seed {seed}: records remain: {:?}",
        left.iter()
            .map(|(_, stored)| stored.decode())
            .collect::<Vec<_>>()
    );
    clients.history.take()
}

/// The promises make an exception of a lease that the store loses while its node is away too,
/// so the faults of nodes and those of the store keep their distance.
async fn inject_fault(world: &World, rng: &mut Rng) {
    let node = rng.usize(..world.nodes());
    let partition = rng.usize(..world.store.lock().partitions.len());
    let snapshot = world.store.lock().partitions[partition].model.clone();
    sleep(ms([5, 100, 1500][rng.usize(..3)])).await;
    let set_links = |state| (0..world.nodes()).for_each(|node| world.set_link(node, state));
    let fault = rng.u8(..8);
    trace(format_args!(
        "{:?}: fault {fault} on node {node} or partition {partition}",
        world.store.lock().started.elapsed()
    ));
    match fault {
        0 => world.store.lock().flush(partition),
        1 => world.store.lock().replace(partition, snapshot),
        2 => {
            world.store.lock().flush(partition);
            sleep(ms(rng.u64(..2500))).await;
            world.store.lock().replace(partition, snapshot);
        }
        3 => {
            set_links(LinkState::Refusing);
            sleep(ms(rng.u64(..2000))).await;
            world.store.lock().replace(partition, snapshot);
            set_links(LinkState::Up);
        }
        4 => {
            let step = [500_000, 3_000_000, 3_600_000_000][rng.usize(..3)];
            let mut store = world.store.lock();
            store.step_clock(if rng.bool() { step } else { -step });
            if rng.bool() {
                store.flush(partition);
            }
        }
        5 => {
            world.crash(node);
            sleep(LONGEST_TERM).await;
        }
        _ => {
            world.set_link(
                node,
                if rng.bool() {
                    LinkState::Refusing
                } else {
                    LinkState::Hanging
                },
            );
            sleep(ms(rng.u64(..4000))).await;
            world.set_link(node, LinkState::Up);
        }
    }
    sleep(ms(rng.u64(2500..4000))).await;
}

#[test]
fn every_seed_keeps_the_promises() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..1000".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is FIRST..END");
    let (mut operations, mut grants, mut ordered) = (0, 0, 0);
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let history = in_virtual_time(simulate(seed));
        let findings = history::check(&history);
        assert!(
            findings.faults().is_empty(),
            "replay with SEEDS={seed}..{}:\n{}",
            seed + 1,
            findings.faults()[0]
        );
        assert!(!history.tenures.is_empty(), "seed {seed} granted nothing");
        (operations, grants, ordered) = (
            operations + history.operations,
            grants + history.tenures.len(),
            ordered + history.ordered,
        );
    }
    println!(
        "seeds {seeds}: {operations} operations, {grants} grants, {ordered} of them checked for order"
    );
    assert!(ordered > 0);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        assert!(
            in_virtual_time(simulate(seed)) == in_virtual_time(simulate(seed)),
            "seed {seed}"
        );
    }
}
