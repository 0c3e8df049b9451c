//! Runs clients in a closed loop for a fixed time, and checks them as they go.

use std::{
    cell::Cell,
    rc::Rc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::task::{LocalSet, spawn_local};

use crate::{clients::Locker, servers::Server};

pub const RUN: Duration = Duration::from_millis(1500);
pub const ROUNDS: usize = 3;
const WARM_UP: Duration = Duration::from_millis(200);

pub trait Client: 'static {
    /// Returns the fence, if the service has any.
    async fn acquire(&mut self) -> Option<u64>;
    async fn release(&mut self);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// 64 clients, each on its own key.
    Spread,
    Solo,
    /// This many clients on one key.
    Hot(usize),
}

#[derive(Clone, Copy, Default)]
pub struct Outcome {
    /// Cycles a second.
    pub rate: f64,
    /// Of the time that an acquire took.
    pub p50: Duration,
    pub p99: Duration,
    /// The fewest grants that any client got, divided by the most.
    pub fairness: f64,
    /// Of the processes that answer, and of their Redis.
    pub cpu_per_cycle: [Duration; 2],
}

impl Shape {
    pub async fn run(self, server: &Server) -> Outcome {
        self.run_with(server, |_, _| {}).await
    }

    /// `adjust` gets each client with its number.
    pub async fn run_with(self, server: &Server, adjust: impl Fn(usize, &mut Locker)) -> Outcome {
        let (count, one_key) = match self {
            Self::Spread => (64, false),
            Self::Solo => (1, false),
            Self::Hot(count) => (count, true),
        };
        let key = |client| {
            if one_key {
                "hot".into()
            } else {
                format!("key{client}")
            }
        };
        let connect = |client| {
            Locker::new(
                server.protocol,
                server.ports[client % server.ports.len()],
                key(client),
            )
        };
        let mut clients = join_all((0..count).map(connect)).await;
        for (number, client) in clients.iter_mut().enumerate() {
            adjust(number, client);
        }
        measure(server, clients, one_key).await
    }
}

/// With `one_key`, it panics on a second holder or a fence that does not rise.
pub async fn measure<C: Client>(server: &Server, clients: Vec<C>, one_key: bool) -> Outcome {
    let key_state = Rc::new(Cell::new((false, None)));
    let start = Instant::now() + WARM_UP;
    let work = |mut client: C| {
        let key_state = key_state.clone();
        spawn_local(async move {
            let mut waits = Vec::new();
            while let asked = Instant::now()
                && asked < start + RUN
            {
                let fence = client.acquire().await;
                let granted = Instant::now();
                waits.extend(
                    (start..start + RUN)
                        .contains(&granted)
                        .then(|| granted - asked),
                );
                if one_key {
                    let (taken, last_fence) = key_state.replace((true, fence));
                    assert!(
                        !taken && (fence.is_none() || fence > last_fence),
                        "two holders, or a falling fence"
                    );
                    // Any other grant that has arrived gets its turn, and would find the key taken.
                    tokio::task::yield_now().await;
                    key_state.set((false, fence));
                }
                client.release().await;
            }
            waits
        })
    };
    let cpu_at = async |time: Instant| {
        tokio::time::sleep_until(time.into()).await;
        server.cpu()
    };
    let all = async {
        tokio::join!(
            join_all(clients.into_iter().map(work)),
            cpu_at(start),
            cpu_at(start + RUN)
        )
    };
    let (waits, before, after) = LocalSet::new().run_until(all).await;

    let waits: Vec<_> = waits.into_iter().map(Result::unwrap).collect();
    let counts = || waits.iter().map(|waits| waits.len() as f64);
    let fairness = counts().fold(f64::MAX, f64::min) / counts().fold(0.0, f64::max);
    let mut waits = waits.concat();
    waits.sort();
    Outcome {
        rate: waits.len() as f64 / RUN.as_secs_f64(),
        p50: waits[waits.len() / 2],
        p99: waits[waits.len() * 99 / 100],
        fairness,
        cpu_per_cycle: [0, 1].map(|part| (after[part] - before[part]) / waits.len() as u32),
    }
}

/// Gives each of `count` contestants a turn in every round, and keeps the median run of each.
pub async fn in_turns(
    title: &str,
    count: usize,
    mut run: impl AsyncFnMut(usize) -> Outcome,
) -> Vec<Outcome> {
    let mut runs = vec![Vec::new(); count];
    for round in 1..=ROUNDS {
        for (contestant, runs) in runs.iter_mut().enumerate() {
            progress(&format!(
                "{title}: round {round} of {ROUNDS}, turn {} of {count}",
                contestant + 1
            ));
            runs.push(run(contestant).await);
        }
    }
    progress("");
    let median = |mut runs: Vec<Outcome>| {
        runs.sort_by(|a, b| a.rate.total_cmp(&b.rate));
        runs[ROUNDS / 2]
    };
    runs.into_iter().map(median).collect()
}

pub fn progress(text: &str) {
    if std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        eprint!("\r\x1b[K{text}");
    } else if !text.is_empty() {
        eprintln!("{text}");
    }
}

pub fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}
