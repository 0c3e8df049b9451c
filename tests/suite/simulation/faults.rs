//! Random faults. Several of these run at once, and none makes way for another.

use std::{cell::RefCell, time::Duration};

use fastrand::Rng;
use latchd::store::Model;
use tokio::time::{Instant, sleep};

use super::{store::LinkState, world::World};
use crate::history::System;

#[derive(Debug, Clone, Copy)]
enum Fault {
    Flush,
    /// To a snapshot of any age, on another server.
    Restart,
    /// The same on a server that goes on running.
    RollBack,
    StoreDown,
    Stall,
    ClockStep,
    ClockSlew,
    Crash,
    Stop,
    /// Every node, and the store with them.
    PowerCut,
    Freeze,
    CutOff,
    MoveAway,
}

use Fault::*;

const FAULTS: [Fault; 16] = [
    Flush, Flush, Restart, Restart, RollBack, StoreDown, Stall, ClockStep, ClockSlew, Crash, Stop,
    Stop, PowerCut, Freeze, CutOff, MoveAway,
];

pub struct Faults<'a> {
    world: &'a World,
    /// Each with its partition.
    snapshots: RefCell<Vec<(usize, Model)>>,
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl<'a> Faults<'a> {
    pub fn new(world: &'a World) -> Self {
        Self {
            world,
            snapshots: RefCell::default(),
        }
    }

    pub async fn inject(&self, count: usize, mut rng: Rng) {
        for _ in 0..count {
            let partition = rng.usize(..self.world.store.lock().partitions.len());
            sleep(ms(rng.u64(..1500))).await;
            let snapshot = self.world.store.lock().partitions[partition].model.clone();
            self.snapshots.borrow_mut().push((partition, snapshot));
            sleep(ms([0, 5, 100, 1500][rng.usize(..4)])).await;
            self.strike(FAULTS[rng.usize(..FAULTS.len())], &mut rng)
                .await;
        }
    }

    async fn strike(&self, fault: Fault, rng: &mut Rng) {
        let world = self.world;
        let node = rng.usize(..world.nodes());
        let (partition, snapshot) = rng.choice(&*self.snapshots.borrow()).unwrap().clone();
        // Now and then it outlasts even the wait for a missing node.
        let length = if rng.u8(..32) == 0 {
            ms(rng.u64(..45_000))
        } else {
            ms(rng.u64(..5000))
        };
        let time = world.store.lock().started.elapsed();
        super::trace(format_args!(
            "{time:?}: {fault:?} on host {node} or partition {partition}, for {length:?}"
        ));
        let set_links = |state| (0..world.nodes()).for_each(|node| world.set_link(node, state));
        match fault {
            Flush => world.store.lock().flush(partition),
            Restart => world.store.lock().replace(partition, snapshot),
            RollBack => world.store.lock().roll_back(partition, snapshot),
            StoreDown => {
                set_links(LinkState::Refusing);
                sleep(length).await;
                world.store.lock().replace(partition, snapshot);
                set_links(LinkState::Up);
            }
            Stall => world.store.lock().stalled_until = Instant::now() + length,
            ClockStep => {
                let step = [15_000, 500_000, 3_000_000, 3_600_000_000][rng.usize(..4)];
                world
                    .store
                    .lock()
                    .step_clock(if rng.bool() { step } else { -step });
            }
            ClockSlew => world
                .store
                .lock()
                .set_clock(0, [0.92, 1.0, 1.08][rng.usize(..3)]),
            Crash | Stop => {
                if matches!(fault, Stop) {
                    world.stop(node).await;
                }
                world.kill(node);
                sleep(length * rng.u32(..2)).await;
                world.start(node, rng.u8(..4) > 0);
            }
            PowerCut => {
                (0..world.nodes()).for_each(|node| world.kill(node));
                world.store.lock().flush(partition);
                sleep(length).await;
                for node in 0..world.nodes() {
                    world.start(node, true);
                    sleep(ms(rng.u64(..3000)) * rng.u32(..2)).await;
                }
            }
            Freeze => world.change_link(node, |link| link.frozen_until = Instant::now() + length),
            CutOff => {
                world.set_link(
                    node,
                    if rng.bool() {
                        LinkState::Refusing
                    } else {
                        LinkState::Hanging
                    },
                );
                sleep(length).await;
                world.set_link(node, LinkState::Up);
            }
            MoveAway => world.change_link(node, |link| link.delay = ms(rng.u64(100..400))),
        }
    }
}
