//! A store in virtual time that behaves as Redis does, and can delay, drop, repeat and forget commits.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use fastrand::Rng;
use futures_util::future::BoxFuture;
use latchd::{
    lock::StoreTime,
    store::{
        self, Applied, Capabilities, Circumstances, Commit, Model, Notice, Page, Receipt, Store,
        StoreError,
    },
    timing::REPLY_TIMEOUT,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

const CAPABILITIES: Capabilities = Capabilities { shared: true };

/// The partitions, and the links of all nodes to them.
pub struct Backend {
    pub rng: Rng,
    pub started: Instant,
    /// The store's clock at the start.
    clock_zero: StoreTime,
    pub partitions: Vec<Partition>,
    pub links: Vec<Link>,
    /// Whether commits go astray by themselves.
    pub flaky: bool,
    /// Whether notices get through.
    pub mute: bool,
    /// How many commits have changed or compared records.
    pub commits: u64,
}

#[derive(Clone)]
pub struct Partition {
    pub model: Model,
    /// Changes with each restart or failover.
    server: u64,
}

#[derive(Default)]
pub struct Link {
    /// The longest delay in each direction.
    pub delay: Duration,
    pub state: LinkState,
    /// A node with one mishap after another is cut off, which the promises make an exception of.
    calm_until: Option<Instant>,
    /// For each partition. They keep their order, as on a connection.
    notices: Vec<mpsc::UnboundedSender<(Instant, Notice)>>,
}

#[derive(Default, Clone, Copy, PartialEq)]
pub enum LinkState {
    #[default]
    Up,
    Refusing,
    Hanging,
}

#[derive(Clone)]
pub struct Simulated(Arc<Mutex<Backend>>);

struct Connection {
    backend: Simulated,
    link: usize,
    partition: usize,
}

impl Simulated {
    pub fn new(partitions: usize, rng: Rng) -> Self {
        let empty = Partition {
            model: Model::new(CAPABILITIES),
            server: 0,
        };
        Self(Arc::new(Mutex::new(Backend {
            rng,
            started: Instant::now(),
            clock_zero: StoreTime::from_micros(1_800_000_000_000_000),
            partitions: vec![empty; partitions],
            links: Vec::new(),
            flaky: false,
            mute: false,
            commits: 0,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Backend> {
        self.0.lock().unwrap()
    }

    /// A new link, and the partitions as a node sees them through it.
    pub fn connect(&self, delay: Duration) -> (usize, Vec<store::Backend>) {
        let mut backend = self.lock();
        let (link, mut notices) = (backend.links.len(), Vec::new());
        let connect = |partition| {
            let (sent, mut under_way) = mpsc::unbounded_channel::<(Instant, Notice)>();
            let (arrived, received) = mpsc::unbounded_channel();
            tokio::spawn(async move {
                while let Some((arrival, notice)) = under_way.recv().await {
                    pause(arrival - Instant::now()).await;
                    arrived.send(notice).ok();
                }
            });
            notices.push(sent);
            store::Backend {
                capabilities: CAPABILITIES,
                store: Arc::new(Connection {
                    backend: self.clone(),
                    link,
                    partition,
                }),
                notices: received,
            }
        };
        let partitions = (0..backend.partitions.len()).map(connect).collect();
        backend.links.push(Link {
            delay,
            notices,
            ..Link::default()
        });
        (link, partitions)
    }
}

impl Backend {
    pub fn step_clock(&mut self, micros: i64) {
        self.clock_zero = self.clock_zero.shifted(micros);
    }

    /// Puts `model` in a partition's place, as a restart or a failover does.
    pub fn replace(&mut self, partition: usize, model: Model) {
        self.partitions[partition] = Partition {
            model,
            server: self.rng.u64(..),
        };
    }

    pub fn flush(&mut self, partition: usize) {
        self.partitions[partition].model = Model::new(CAPABILITIES);
    }

    fn execute(&mut self, partition: usize, commit: &Commit) -> Receipt {
        let time = self.started.elapsed();
        let Partition { model, server } = &mut self.partitions[partition];
        let circumstances = Circumstances {
            now: self.clock_zero + time,
            server: *server,
            random: self.rng.u64(1..1 << 48),
        };
        let Applied {
            mut receipt,
            notice,
        } = model.commit(commit, circumstances, |key, stored| {
            let record = stored.map(|stored| stored.decode());
            super::trace(format_args!(
                "{time:?}: {:?} writes {key}: {record:?}",
                commit.node
            ));
        });
        receipt.without_notices = self.mute;
        self.commits += u64::from(!commit.changes.is_empty());
        // Virtual time stands still while a node spins, so no timeout would catch it.
        assert!(self.commits < 200_000, "a node is spinning: {commit:?}");
        if let Some(notice) = notice.filter(|_| !self.mute) {
            for link in self.links.iter().filter(|link| link.state == LinkState::Up) {
                link.notices[partition]
                    .send((
                        Instant::now() + link.delay.mul_f64(self.rng.f64()),
                        notice.clone(),
                    ))
                    .ok();
            }
        }
        receipt
    }

    /// When a commit runs (never, once or twice), and when and how its sender hears of it.
    fn route(&mut self, link: usize) -> (Vec<Duration>, Duration, Option<StoreError>) {
        let Self {
            rng, links, flaky, ..
        } = self;
        let link = &mut links[link];
        let (out, back) = (link.delay.mul_f64(rng.f64()), link.delay.mul_f64(rng.f64()));
        let unknown = Some(StoreError::Unknown("no answer".into()));
        match link.state {
            LinkState::Refusing => {
                return (vec![], out, Some(StoreError::Unreached("refused".into())));
            }
            LinkState::Hanging => return (vec![], REPLY_TIMEOUT, unknown),
            LinkState::Up
                if *flaky && link.calm_until < Some(Instant::now()) && rng.u8(..30) == 0 => {}
            LinkState::Up => return (vec![out], back, None),
        }
        let late = Duration::from_millis(rng.u64(..3000));
        let (runs, heard, error) = match rng.u8(..6) {
            0 => (vec![], REPLY_TIMEOUT, unknown),
            1 => (vec![out], REPLY_TIMEOUT, unknown),
            2 => (vec![out], out + back, unknown),
            3 => (vec![late], out + back, unknown),
            4 => (vec![out, out + late / 3], out + back, unknown),
            _ => (vec![late / 8], late / 8, None),
        };
        link.calm_until =
            Some(Instant::now() + Duration::from_secs(if heard > back + out { 4 } else { 1 }));
        (runs, heard, error)
    }
}

impl Store for Connection {
    fn commit(&self, commit: Commit) -> BoxFuture<'_, Result<Receipt, StoreError>> {
        let (runs, heard, error) = self.backend.lock().route(self.link);
        Box::pin(async move {
            let Some(error) = error else {
                pause(runs[0]).await;
                let receipt = self.backend.lock().execute(self.partition, &commit);
                pause(heard).await;
                return Ok(receipt);
            };
            for delay in runs {
                let (backend, partition, commit) =
                    (self.backend.clone(), self.partition, commit.clone());
                tokio::spawn(async move {
                    pause(delay).await;
                    backend.lock().execute(partition, &commit);
                });
            }
            sleep(heard).await;
            Err(error)
        })
    }

    fn scan(
        &self,
        prefix: String,
        cursor: String,
        limit: usize,
    ) -> BoxFuture<'_, Result<Page, StoreError>> {
        Box::pin(async move {
            Ok(self.backend.lock().partitions[self.partition]
                .model
                .table()
                .scan(&prefix, &cursor, limit))
        })
    }
}

/// Even the shortest sleep would take a millisecond.
async fn pause(duration: Duration) {
    if duration.is_zero() {
        tokio::task::yield_now().await
    } else {
        sleep(duration).await
    }
}
