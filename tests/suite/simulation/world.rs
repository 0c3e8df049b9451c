//! Real services on a simulated store.

use std::{
    cell::RefCell,
    num::NonZeroU32,
    rc::Rc,
    sync::{Arc, Mutex},
    time::Duration,
};

use latchd::{
    lock::{Account, Claim, Force, Keys, Mode, NodeId, Owner},
    service::{Acquire, Grant, Identity, Limits, Refusal, Service, Setup},
    store::{Entry, Journal, Origin, Saved, Uptime},
};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::store::{Link, LinkState, START, Simulated};
use crate::history::{Answer, Ask, Call, System};

pub struct World {
    pub store: Simulated,
    hosts: RefCell<Vec<Host>>,
}

/// A machine, and the node that runs or last ran on it.
struct Host {
    service: Option<Service>,
    link: usize,
    folder: Arc<Folder>,
    death: Rc<Notify>,
}

/// A state folder, by partition.
struct Folder(Mutex<Vec<Saved>>);

impl Journal for Folder {
    fn append(&self, partition: usize, entries: &[Entry]) {
        for entry in entries {
            self.0.lock().unwrap()[partition].apply(entry.clone());
        }
    }
}

impl World {
    /// One node for each of `delays`, which bound its distance from the store.
    pub fn new(store: Simulated, delays: &[Duration]) -> Self {
        let hosts = delays
            .iter()
            .enumerate()
            .map(|(number, delay)| boot(&store, number, *delay, None));
        Self {
            hosts: RefCell::new(hosts.collect()),
            store,
        }
    }

    pub fn change_link(&self, node: usize, change: impl FnOnce(&mut Link)) {
        let host = &self.hosts.borrow()[node];
        if host.service.is_some() {
            change(&mut self.store.lock().links[host.link]);
        }
    }

    pub fn set_link(&self, node: usize, state: LinkState) {
        self.change_link(node, |link| link.state = state);
    }

    /// What a node does on SIGTERM, up to its exit.
    pub async fn stop(&self, node: usize) {
        self.on(node, async |service| {
            timeout(Duration::from_secs(3), service.shut_down())
                .await
                .ok();
            service.leave().await;
        })
        .await;
    }

    pub fn kill(&self, node: usize) {
        self.set_link(node, LinkState::Refusing);
        let host = &mut self.hosts.borrow_mut()[node];
        host.service = None;
        host.death.notify_waiters();
        // Its tasks take a moment to end, and must save nothing more.
        let saved = host.folder.0.lock().unwrap().clone();
        host.folder = Arc::new(Folder(Mutex::new(saved)));
    }

    /// Starts a node in the place of a dead one, on that one's state folder or on an empty one.
    pub fn start(&self, node: usize, has_folder: bool) {
        let host = &mut self.hosts.borrow_mut()[node];
        if host.service.is_none() {
            let delay = self.store.lock().links[host.link].delay;
            *host = boot(&self.store, node, delay, has_folder.then_some(host));
        }
    }

    /// Waits until some node can grant.
    pub async fn is_ready(&self) {
        let is_ready = |host: &Host| {
            host.service
                .as_ref()
                .is_some_and(|service| service.readiness().obstacle.is_none())
        };
        while !self.hosts.borrow().iter().any(is_ready) {
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Runs a request on a node. Returns `None` if the node is dead, or dies first.
    pub async fn on<T>(&self, node: usize, request: impl AsyncFnOnce(Service) -> T) -> Option<T> {
        let service = self.hosts.borrow()[node].service.clone()?;
        let death = self.hosts.borrow()[node].death.clone();
        tokio::select! {
            biased;
            () = death.notified() => None,
            outcome = request(service) => Some(outcome),
        }
    }
}

fn boot(store: &Simulated, number: usize, delay: Duration, dead: Option<&Host>) -> Host {
    let (link, backends) = store.connect(delay, dead.map(|dead| dead.link));
    let inherited = dead.map_or(vec![Saved::default(); backends.len()], |dead| {
        dead.folder.0.lock().unwrap().clone()
    });
    let folder = Arc::new(Folder(Mutex::new(inherited.clone())));
    let time = store.lock().started.elapsed();
    let uptime = Uptime {
        boot_id: [number as u8; 16],
        micros: time.as_micros() as u64,
    };
    let identity = Identity {
        id: NodeId(link as u64 + 1),
        name: format!("{}", number + 1),
        origin: Origin {
            wall: START + time,
            uptime: Some(uptime),
        },
    };
    super::trace(format_args!(
        "{time:?}: node {} starts on host {number}, with a folder: {}",
        link + 1,
        dead.is_some()
    ));
    let setup = Setup {
        backends,
        identity,
        limits: Limits::default(),
        journal: Some(folder.clone()),
        inherited,
    };
    Host {
        service: Some(Service::start(setup)),
        link,
        folder,
        death: Rc::default(),
    }
}

impl System for World {
    fn nodes(&self) -> usize {
        self.hosts.borrow().len()
    }

    fn run_of(&self, node: usize) -> u64 {
        self.hosts.borrow()[node].link as u64
    }

    fn is_partitioned(&self) -> bool {
        self.store.lock().partitions.len() > 1
    }

    async fn call(&self, node: usize, call: Call<'_>) -> Answer {
        let answer = self.on(node, async |service| {
            let refusal = match ask_of(&service, &call).await {
                Ok(answer) => return answer,
                Err(refusal) => refusal,
            };
            let ticket = match (&call, refusal.ticket()) {
                (Call::Acquire(ask, _), Some(ticket)) => {
                    Some(service.seal(&keys(ask), ticket).to_string())
                }
                _ => None,
            };
            match refusal {
                Refusal::Unavailable(..) | Refusal::ShuttingDown(_) => Answer::Unknown(ticket),
                _ => Answer::Refused(ticket),
            }
        });
        answer.await.unwrap_or(Answer::Unknown(None))
    }
}

async fn ask_of(service: &Service, call: &Call<'_>) -> Result<Answer, Refusal> {
    let lease = |ask: &Ask| ask.lease().parse().unwrap();
    let id = |owner: &Option<Owner>| owner.as_ref().unwrap().parse().unwrap();
    Ok(match *call {
        Call::Acquire(ask, sealed) => {
            let mut acquire = acquire(ask);
            if let Some(sealed) = sealed {
                acquire.ticket = service.unseal(&keys(ask), &sealed.parse().unwrap()).await?;
            }
            granted(&service.acquire(keys(ask), acquire).await?)
        }
        Call::Renew(ask) => granted(&service.renew(keys(ask), lease(ask), None).await?),
        Call::Release(ask) => {
            service.release(keys(ask), lease(ask), false).await?;
            Answer::Done
        }
        Call::Force(ask, fence) => {
            let force = Force {
                fence: fence.try_into().ok(),
                ..Force::default()
            };
            service.force(keys(ask), force).await?;
            Answer::Done
        }
        Call::Inspect(key) => {
            let state = service.inspect(key.parse().unwrap(), false).await?;
            Answer::Ids(
                state
                    .holders
                    .iter()
                    .map(|holder| id(&holder.owner))
                    .collect(),
            )
        }
        Call::ListWaiters(key) => {
            let state = service.inspect(key.parse().unwrap(), true).await?;
            Answer::Ids(
                state
                    .waiters
                    .unwrap()
                    .iter()
                    .map(|waiter| id(&waiter.owner))
                    .collect(),
            )
        }
    })
}

fn keys(ask: &Ask) -> Keys {
    ask.keys.iter().map(|key| key.parse().unwrap()).collect()
}

fn acquire(ask: &Ask) -> Acquire {
    let claim = Claim {
        lease: ask.lease().parse().unwrap(),
        owner: ask.id.to_string().parse().ok(),
        mode: if ask.shared {
            Mode::Shared
        } else {
            Mode::Exclusive
        },
        limit: ask.limit,
        ttl: ask.ttl.try_into().unwrap(),
        min_hold: ask.min_hold,
        weight: ask.weight,
        max_hold: ask.max_hold.map(|length| length.try_into().unwrap()),
        pick: ask.pick,
        priority: ask.priority,
        supersede: ask.supersede,
        account: NonZeroU32::new(ask.id as u32 % 3).map(Account),
    };
    Acquire {
        claim,
        named: ask.named,
        wait: ask.wait,
        ticket: None,
        keep_place: ask.keep_place,
        quota: Default::default(),
    }
}

fn granted(grant: &Grant) -> Answer {
    let fences = grant
        .holders
        .iter()
        .map(|(key, holder)| (key.to_string(), holder.fence.get()));
    Answer::Granted(fences.collect(), grant.waited + grant.left)
}
