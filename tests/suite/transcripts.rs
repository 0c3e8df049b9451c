//! Plays the scenarios in `tests/transcripts` on two nodes, in virtual time.
//!
//! A line that starts with `>` is a command, and the indented lines are what came of it. A client
//! keeps one lease, so its second acquire is a repeat. Fences are numbered as they first appear.

use std::{cell::RefCell, collections::HashMap, fmt::Write, rc::Rc, sync::Arc, time::Duration};

use latchd::{
    lock::{Claim, Ending, Fence, Force, Keys, Lease, Mode, Ticket, Ttl},
    service::{Acquire, Grant, HistoryQuery, KeyState, Refusal, Service, Topic},
};
use tokio::{
    task::{AbortHandle, LocalSet, spawn_local},
    time::{Instant, sleep},
};

use crate::{
    simulation::{
        in_virtual_time,
        store::{LinkState, Simulated},
        world::World,
    },
    support::{assert_matches_file, project},
};

struct Stage {
    world: World,
    started: Instant,
    output: RefCell<String>,
    fences: RefCell<Vec<Fence>>,
    tickets: RefCell<HashMap<String, Ticket>>,
}

#[test]
fn transcripts_play_as_written() {
    let files: Vec<_> = std::fs::read_dir(project("tests/transcripts"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!files.is_empty());
    for path in files {
        let script = std::fs::read_to_string(&path).unwrap();
        assert_matches_file(
            &path,
            &in_virtual_time(LocalSet::new().run_until(play(&script))),
        );
    }
}

async fn play(script: &str) -> String {
    let world = World::new(
        Simulated::new(1, fastrand::Rng::with_seed(0)),
        &[Duration::ZERO; 2],
    );
    sleep(Duration::from_secs(3)).await;
    let (output, fences, tickets) = Default::default();
    let stage = Rc::new(Stage {
        world,
        started: Instant::now(),
        output,
        fences,
        tickets,
    });
    let (mut requests, mut snapshot, mut commits) = (
        HashMap::<&str, AbortHandle>::new(),
        None,
        stage.world.store.lock().commits,
    );
    for line in script.lines().filter(|line| !line.starts_with(' ')) {
        writeln!(stage.output.borrow_mut(), "{line}").unwrap();
        let Some(command) = line.strip_prefix("> ") else {
            continue;
        };
        let store = || stage.world.store.lock();
        let set_links = |state| [0, 1].map(|node| stage.world.set_link(node, state));
        match command.split(' ').collect::<Vec<_>>()[..] {
            ["sleep", time] => sleep(duration(time)).await,
            ["count", "commits"] => stage.say(format!(
                "{} since the last count",
                store().commits - commits
            )),
            [
                verb @ ("crash" | "stop" | "start"),
                "node",
                node,
                ref rest @ ..,
            ] => {
                let node = node.parse::<usize>().unwrap() - 1;
                match verb {
                    "crash" => stage.world.kill(node),
                    "stop" => {
                        stage.world.stop(node).await;
                        stage.world.kill(node);
                    }
                    _ => stage.world.start(node, rest == ["on", "its", "folder"]),
                }
            }
            ["store", "clock", "runs", "at", rate] => store().set_clock(0, rate.parse().unwrap()),
            ["store", "is", "flushed"] => store().flush(0),
            ["store", "takes", "a", "snapshot"] => {
                snapshot = Some(store().partitions[0].model.clone())
            }
            ["store", "restarts", "from", "the", "snapshot"] => {
                store().replace(0, snapshot.clone().unwrap())
            }
            ["store", "clock", "steps", "forward", time] => {
                store().step_clock(duration(time).as_micros() as i64)
            }
            ["store", "clock", "steps", "back", time] => {
                store().step_clock(-(duration(time).as_micros() as i64))
            }
            ["store", "refuses"] => _ = set_links(LinkState::Refusing),
            ["store", "hangs"] => _ = set_links(LinkState::Hanging),
            ["store", "is", "back"] => _ = set_links(LinkState::Up),
            [client, "hangs", "up"] => requests[client].abort(),
            [client, ..] => {
                _ = requests.insert(
                    client,
                    spawn_local(stage.clone().request(command.into())).abort_handle(),
                )
            }
            [] => {}
        }
        if command == "count commits" {
            commits = store().commits;
        }
        sleep(Duration::from_millis(3)).await;
    }
    stage.output.take()
}

impl Stage {
    fn say(&self, text: String) {
        writeln!(
            self.output.borrow_mut(),
            "    {:.1}s  {text}",
            self.started.elapsed().as_secs_f64()
        )
        .unwrap();
    }

    /// `CLIENT VERB KEY,KEY… NAME=VALUE…`
    async fn request(self: Rc<Self>, command: String) {
        let words: Vec<_> = command.split(' ').collect();
        let options: HashMap<_, _> = words[3..]
            .iter()
            .map(|word| word.split_once('=').unwrap())
            .collect();
        let node = options
            .get("node")
            .map_or(0, |node| node.parse::<usize>().unwrap() - 1);
        let outcome = self
            .world
            .on(node, async |service| {
                self.ask(&service, &words, &options).await
            })
            .await;
        let text = match outcome {
            None => "no reply".into(),
            Some(Ok(text)) => text,
            Some(Err(Refusal::Locked(state, ticket))) => {
                self.tickets
                    .borrow_mut()
                    .extend(ticket.map(|ticket| (words[0].into(), ticket)));
                format!("409 {}", self.state(&state))
            }
            Some(Err(Refusal::NotHeld(key, None))) => format!("410 does not hold {key}"),
            Some(Err(Refusal::NotHeld(key, Some(ending)))) => {
                format!("410 does not hold {key}: {}", ended(&ending))
            }
            Some(Err(Refusal::Superseded(_))) => "409 superseded".into(),
            Some(Err(Refusal::Withdrawn(_))) => "409 withdrawn".into(),
            Some(Err(Refusal::LeaseMismatch(key))) => format!("409 lease mismatch on {key}"),
            Some(Err(Refusal::Unavailable(..))) => "503".into(),
            Some(Err(other)) => format!("{other:?}"),
        };
        self.say(format!("{}: {text}", words[0]));
    }

    async fn ask(
        &self,
        service: &Service,
        words: &[&str],
        options: &HashMap<&str, &str>,
    ) -> Result<String, Refusal> {
        let (client, keys): (_, Keys) = (
            words[0],
            words[2]
                .split(',')
                .map(|key| key.parse().unwrap())
                .collect(),
        );
        let lease: Lease = format!("{client:_<16}").parse().unwrap();
        let ttl = options.get("ttl").map(|ttl| term(ttl));
        Ok(match words[1] {
            "acquires" => {
                let ticket = options.get("ticket").map(|_| self.tickets.borrow()[client]);
                let acquire = Acquire {
                    quota: Default::default(),
                    claim: claim(client, lease, options),
                    named: true,
                    wait: options
                        .get("wait")
                        .map_or(Duration::ZERO, |wait| duration(wait)),
                    ticket,
                    keep_place: options
                        .get("keep_place")
                        .map_or(ticket.is_some(), |keep| *keep == "true"),
                };
                let grant = service.acquire(keys, acquire).await?;
                let status = if grant.repeat {
                    "200 repeat"
                } else {
                    "201 granted"
                };
                let picked = grant
                    .holders
                    .iter()
                    .filter(|_| options.contains_key("pick"));
                let picked: String = picked.map(|(key, _)| format!(" {key}")).collect();
                format!("{status}{picked}, {}", self.grant(&grant))
            }
            "renews" => format!(
                "200 renewed, {}",
                self.grant(&service.renew(keys, lease, ttl).await?)
            ),
            "releases" => service
                .release(keys, lease, options.contains_key("min_hold"))
                .await
                .map(|()| "204 released".into())?,
            "forces" => {
                let fence = options
                    .get("fence")
                    .map(|nth| self.fences.borrow()[nth.parse::<usize>().unwrap() - 1]);
                let (by, reason) = (
                    Some(client.into()),
                    options.get("reason").map(|reason| (*reason).into()),
                );
                service
                    .force(keys, Force { fence, by, reason })
                    .await
                    .map(|()| "204 forced".into())?
            }
            "inspects" => self.state(
                &service
                    .inspect(keys[0].clone(), options.contains_key("waiters"))
                    .await?,
            ),
            "recalls" => {
                let query = HistoryQuery {
                    topic: Topic::Key(keys[0].clone()),
                    at: None,
                    cursor: None,
                    page_size: 100,
                };
                let leases = service.history(query).await?.leases;
                let line = |ending: &Arc<Ending>| {
                    format!("{} {}", ending.owner.as_ref().unwrap(), ended(ending))
                };
                leases.iter().map(line).collect::<Vec<_>>().join("; ")
            }
            verb => panic!("unknown verb {verb}"),
        })
    }

    fn grant(&self, grant: &Grant) -> String {
        let (mut fences, fence) = (self.fences.borrow_mut(), grant.holders[0].1.fence);
        if !fences.contains(&fence) {
            assert!(fences.last() < Some(&fence), "a fence fell");
            fences.push(fence);
        }
        format!(
            "fence {}, {} left",
            fences.partition_point(|other| *other <= fence),
            seconds(grant.left)
        )
    }

    fn state(&self, state: &KeyState) -> String {
        let holder = |holder: &latchd::lock::Holder| {
            format!(
                "{} ({} left)",
                holder.owner.as_ref().unwrap(),
                seconds(holder.frees_at().since(state.now))
            )
        };
        let holders = state
            .holders
            .iter()
            .map(holder)
            .collect::<Vec<_>>()
            .join(", ");
        let who = if holders.is_empty() {
            "free".into()
        } else {
            format!("held by {holders}")
        };
        let waiters = state.waiters.iter().flatten();
        let waiters: String = waiters
            .map(|waiter| format!(" {}", waiter.owner.as_ref().unwrap()))
            .collect();
        let colon = if waiters.is_empty() { "" } else { ":" };
        format!(
            "{} is {who}, {} waiting{colon}{waiters}",
            state.key, state.waiting
        )
    }
}

fn claim(client: &str, lease: Lease, options: &HashMap<&str, &str>) -> Claim {
    let mut claim = Claim {
        owner: client.parse().ok(),
        ..Claim::new(lease)
    };
    for (&name, &value) in options {
        match name {
            "ttl" => claim.ttl = term(value),
            "min_hold" => claim.min_hold = duration(value),
            "max_hold" => claim.max_hold = Some(term(value)),
            "mode" if value == "shared" => claim.mode = Mode::Shared,
            "limit" => (claim.mode, claim.limit) = (Mode::Shared, value.parse().ok()),
            "weight" => claim.weight = value.parse().unwrap(),
            "pick" => claim.pick = value.parse().ok(),
            "priority" => claim.priority = value.parse().unwrap(),
            "supersede" => claim.supersede = value == "true",
            _ => {}
        }
    }
    claim
}

fn ended(ending: &Ending) -> String {
    let mut text = format!(
        "{} after {}",
        ending.end,
        seconds(ending.ended_at.since(ending.acquired_at))
    );
    text.extend(ending.by.as_ref().map(|by| format!(" by {by}")));
    text.extend(ending.reason.as_ref().map(|reason| format!(" ({reason})")));
    text
}

fn term(text: &str) -> Ttl {
    duration(text).try_into().unwrap()
}

fn duration(text: &str) -> Duration {
    humantime::parse_duration(text).unwrap()
}

fn seconds(time: Duration) -> String {
    format!("{:.1}s", time.as_secs_f64())
}
