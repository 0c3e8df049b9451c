//! Real services on a simulated store.

use std::{cell::RefCell, rc::Rc, time::Duration};

use latchd::{
    lock::{Claim, Keys, Mode, NodeId, Ticket},
    service::{Acquire, Grant, Limits, Refusal, Service},
};
use tokio::sync::Notify;

use super::store::{LinkState, Simulated};
use crate::history::{Answer, Ask, Call, System};

pub struct World {
    pub store: Simulated,
    nodes: RefCell<Vec<Node>>,
}

struct Node {
    service: Service,
    link: usize,
    death: Rc<Notify>,
}

impl World {
    /// One node for each of `delays`, which bound its distance from the store.
    pub fn new(store: Simulated, delays: &[Duration]) -> Self {
        Self {
            nodes: RefCell::new(delays.iter().map(|delay| start(&store, *delay)).collect()),
            store,
        }
    }

    pub fn service(&self, node: usize) -> Service {
        self.nodes.borrow()[node].service.clone()
    }

    pub fn set_link(&self, node: usize, state: LinkState) {
        self.store.lock().links[self.nodes.borrow()[node].link].state = state;
    }

    /// Kills a node, and starts one with no memory in its place.
    pub fn crash(&self, node: usize) {
        self.set_link(node, LinkState::Refusing);
        let delay = self.store.lock().links[self.nodes.borrow()[node].link].delay;
        std::mem::replace(
            &mut self.nodes.borrow_mut()[node],
            start(&self.store, delay),
        )
        .death
        .notify_waiters();
    }

    /// Runs a request on a node. Returns `None` if the node dies first.
    pub async fn on<T>(&self, node: usize, request: impl AsyncFnOnce(Service) -> T) -> Option<T> {
        let death = self.nodes.borrow()[node].death.clone();
        tokio::select! {
            biased;
            () = death.notified() => None,
            outcome = request(self.service(node)) => Some(outcome),
        }
    }
}

fn start(store: &Simulated, delay: Duration) -> Node {
    let (link, partitions) = store.connect(delay);
    Node {
        service: Service::start(partitions, NodeId(link as u64 + 1), Limits::default()),
        link,
        death: Rc::default(),
    }
}

impl System for World {
    fn nodes(&self) -> usize {
        self.nodes.borrow().len()
    }

    fn is_partitioned(&self) -> bool {
        self.store.lock().partitions.len() > 1
    }

    async fn call(&self, node: usize, call: Call<'_>) -> Answer {
        let outcome = self.on(node, async |service| match call {
            Call::Acquire(ask, ticket) => service
                .acquire(keys(ask), acquire(ask, ticket))
                .await
                .map(|grant| granted(ask, &grant)),
            Call::Renew(ask) => service
                .renew(keys(ask), ask.lease().parse().unwrap(), None)
                .await
                .map(|grant| granted(ask, &grant)),
            Call::Release(ask) => service
                .release(keys(ask), ask.lease().parse().unwrap(), false)
                .await
                .map(|()| Answer::Done),
            Call::Force(ask, fence) => service
                .force(keys(ask), fence.try_into().ok())
                .await
                .map(|()| Answer::Done),
            Call::Inspect(key) => service.inspect(key.parse().unwrap()).await.map(|state| {
                let owners = state
                    .holders
                    .iter()
                    .map(|holder| holder.owner.as_ref().unwrap().parse().unwrap());
                Answer::State(owners.collect(), state.waiting)
            }),
        });
        match outcome.await {
            Some(Ok(answer)) => answer,
            Some(Err(Refusal::Unavailable(_, ticket))) => {
                Answer::Unknown(ticket.map(|ticket| ticket.0))
            }
            Some(Err(_)) => Answer::Refused,
            None => Answer::Unknown(None),
        }
    }
}

fn keys(ask: &Ask) -> Keys {
    ask.keys.iter().map(|key| key.parse().unwrap()).collect()
}

fn acquire(ask: &Ask, ticket: Option<u64>) -> Acquire {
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
    };
    Acquire {
        claim,
        named: true,
        wait: ask.wait,
        ticket: ticket.map(Ticket),
    }
}

fn granted(ask: &Ask, grant: &Grant) -> Answer {
    let fence = |key: &String| {
        grant
            .holders
            .iter()
            .find(|(held, _)| **held == **key)
            .unwrap()
            .1
            .fence
            .get()
    };
    Answer::Granted(
        ask.keys.iter().map(fence).collect(),
        grant.waited + grant.left,
    )
}
