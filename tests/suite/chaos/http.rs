//! The random clients on real nodes, and the verdict on what they were told.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    time::Duration,
};

use fastrand::Rng;
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    history::{self, Answer, Ask, Call, Clients, System},
    support::{Node, PATIENCE, Reply},
};

/// Clients give up on a frozen node this soon. Otherwise all would be stuck there, and none
/// would try the other nodes for its keys.
const PATIENCE_WITH_FROZEN: Duration = Duration::from_millis(100);

pub struct Http {
    client: reqwest::Client,
    nodes: Vec<Target>,
    is_partitioned: bool,
    pub has_old_nodes: bool,
    /// The leases that the server has named, by the id of their ask.
    leases: RefCell<HashMap<u64, String>>,
    calls: Cell<u64>,
}

struct Target {
    url: String,
    run: Cell<u64>,
    is_frozen: Cell<bool>,
}

impl Http {
    pub fn new(nodes: &[Node], is_partitioned: bool) -> Self {
        let target = |node: &Node| Target {
            url: node.url.clone(),
            run: Cell::new(0),
            is_frozen: Cell::new(false),
        };
        Self {
            client: nodes[0].http.clone(),
            nodes: nodes.iter().map(target).collect(),
            is_partitioned,
            has_old_nodes: false,
            leases: RefCell::default(),
            calls: Cell::new(0),
        }
    }

    /// How many calls have ended.
    pub fn calls(&self) -> u64 {
        self.calls.get()
    }

    pub fn count_restart(&self, node: usize) {
        self.nodes[node].run.update(|run| run + 1);
    }

    pub fn set_frozen(&self, node: usize, is_frozen: bool) {
        self.nodes[node].is_frozen.set(is_frozen);
    }

    /// Runs clients until `faults` is done, prints the counts, and asserts that every promise was kept.
    pub async fn check_load_during(&self, name: &str, mut rng: Rng, faults: impl Future) {
        let mut clients = Clients::new(self, 48);
        clients.takes_long_leases = true;
        let paces = [[8; 20].as_slice(), &[1500; 6]].concat();
        let work = |pace| clients.work(rng.fork(), Duration::from_millis(pace));
        let workers = join_all(paces.into_iter().map(work));
        let faults = async {
            faults.await;
            clients.stopping.set(true);
        };
        tokio::join!(workers, history::form_lines(&clients, rng), faults);

        let history = clients.finish();
        let found = history::check(&history);
        println!(
            "{name}: {} operations ({} unknown), {} grants; {} overlaps, {} falling fences, {} lost leases, \
             {} out of order, {} keys not linearizable; longest pause {:.2?}",
            history.operations,
            history.unknown,
            history.tenures.len(),
            found.overlaps.len(),
            found.falling_fences.len(),
            found.lost_leases.len(),
            found.overtakings.len(),
            found.unlinearizable.len(),
            found.longest_pause,
        );
        assert!(found.faults().is_empty(), "{}", found.faults()[0]);
        assert!(
            history.tenures.len() > 100 && history.unknown > 0,
            "the faults met no traffic"
        );
    }

    fn request_for(&self, call: &Call) -> (Method, Vec<String>, Value) {
        let span = |duration: Duration| format!("{}ms", duration.as_millis());
        let lease = |ask: &Ask| match ask.named {
            true => Some(ask.lease()),
            false => self.leases.borrow().get(&ask.id).cloned(),
        };
        let (method, ask, body) = match *call {
            Call::Acquire(ask, ticket) => {
                let mut body = json!({
                "lease": lease(ask), "owner": ask.id.to_string(), "mode": ask.shared.then_some("shared"),
                "limit": ask.limit, "ttl": span(ask.ttl), "wait": span(ask.wait), "min_hold": span(ask.min_hold),
                });
                let more = json!({
                    "ticket": ticket, "pick": ask.pick, "priority": ask.priority, "supersede": ask.supersede, "keep_place": ask.keep_place,
                    "weight": ask.limit.map(|_| ask.weight), "max_hold": ask.max_hold.map(span),
                });
                if !self.has_old_nodes {
                    body.as_object_mut()
                        .unwrap()
                        .extend(more.as_object().unwrap().clone());
                }
                (Method::POST, ask, body)
            }
            Call::Renew(ask) => (Method::PATCH, ask, json!({"lease": lease(ask)})),
            Call::Release(ask) => (Method::DELETE, ask, json!({"lease": lease(ask)})),
            Call::Force(ask, fence) => {
                (Method::DELETE, ask, json!({"force": true, "fence": fence}))
            }
            Call::Inspect(key) => return (Method::GET, vec![key.into()], json!({})),
            Call::ListWaiters(key) => {
                return (Method::GET, vec![key.into()], json!({"waiters": true}));
            }
        };
        (method, ask.keys.clone(), body)
    }

    fn answer_in(&self, reply: &Reply, call: &Call) -> Answer {
        let ids = |list: &str| {
            let id = |item: &Value| item["owner"].as_str().unwrap().parse().unwrap();
            Answer::Ids(
                reply.body[list]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(id)
                    .collect(),
            )
        };
        let ticket = reply.body["ticket"].as_str().map(String::from);
        match (reply.status, call) {
            (200, Call::Inspect(_)) => ids("holders"),
            (200, Call::ListWaiters(_)) => ids("waiters"),
            (200 | 201, Call::Acquire(ask, _) | Call::Renew(ask)) => {
                if !ask.named {
                    let lease = reply.text("lease").into();
                    self.leases.borrow_mut().insert(ask.id, lease);
                }
                let fences = match &reply.body["fences"] {
                    Value::Null => [(reply.text("key").into(), reply.fence())].into(),
                    fences => serde_json::from_value(fences.clone()).unwrap(),
                };
                let term = reply.number("waited_ms") + reply.number("ttl_ms");
                Answer::Granted(fences, Duration::from_millis(term))
            }
            (204, _) => Answer::Done,
            (409 | 410, _) => Answer::Refused(ticket),
            (503, _) => Answer::Unknown(ticket),
            _ => panic!("{reply:?}"),
        }
    }
}

impl System for Http {
    fn nodes(&self) -> usize {
        self.nodes.len()
    }

    fn run_of(&self, node: usize) -> u64 {
        self.nodes[node].run.get()
    }

    fn has_old_nodes(&self) -> bool {
        self.has_old_nodes
    }

    fn is_partitioned(&self) -> bool {
        self.is_partitioned
    }

    async fn call(&self, node: usize, call: Call<'_>) -> Answer {
        let (method, keys, mut body) = self.request_for(&call);
        let target = &self.nodes[node];
        let mut url = format!("{}/locks", target.url);
        match &keys[..] {
            [key] => url = format!("{url}/{key}"),
            _ => body["keys"] = json!(keys),
        }
        let patience = match target.is_frozen.get() {
            true => PATIENCE_WITH_FROZEN,
            false => PATIENCE,
        };
        let request = self.client.request(method, url).timeout(patience);
        let reply = Reply::try_to(request.json(&body)).await;
        self.calls.update(|calls| calls + 1);
        reply.map_or(Answer::Unknown(None), |reply| self.answer_in(&reply, &call))
    }
}
