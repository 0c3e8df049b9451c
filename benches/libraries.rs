//! latchd's client libraries, against the Redis lock that each language would otherwise use.

use std::process::Command;

use latchd::client::{Client, Guard, Options};

use crate::{
    load::{self, Outcome, RUN, Shape, in_turns, measure},
    servers::{Server, Store},
    support::{project, run},
    wanted,
};

/// Long enough for Node to compile its hot code.
const WARM_UP_SECONDS: &str = "1";

#[derive(Clone, Copy)]
enum Callers {
    Python(&'static str, usize),
    Node(usize),
    Rust,
}

const ROWS: [(&str, &str, Callers); 7] = [
    (
        "Python, 64 tasks",
        "redis-py's asyncio `Lock`",
        Callers::Python("tasks", 64),
    ),
    (
        "Python, 32 threads",
        "redis-py's `Lock`",
        Callers::Python("threads", 32),
    ),
    ("Node, 64 callers", "redlock's `using`", Callers::Node(64)),
    ("Rust, 64 tasks", "plain Redis connections", Callers::Rust),
    (
        "Python, one task",
        "redis-py's asyncio `Lock`",
        Callers::Python("tasks", 1),
    ),
    (
        "Python, one thread",
        "redis-py's `Lock`",
        Callers::Python("threads", 1),
    ),
    ("Node, one caller", "redlock's `using`", Callers::Node(1)),
];

pub async fn compare() {
    let latchd = Server::latchd(Store::Redis, 1, &[]).await;
    let redis = Server::redis_itself().await.expect("latchd has one");
    let urls = [
        latchd.nodes[0].url.clone(),
        format!("redis://127.0.0.1:{}", redis.ports[0]),
    ];
    println!("| From | Against | latchd | the peer | latchd ÷ it |\n|---|---|--:|--:|--:|");
    for (row, peer, callers) in ROWS.into_iter().filter(|(row, ..)| wanted(row)) {
        let turn = async |turn: usize| match (callers, turn) {
            (Callers::Python(style, count), _) => script(python(), style, count, &urls[turn]).await,
            (Callers::Node(count), _) => script(node(), "callers", count, &urls[turn]).await,
            (Callers::Rust, 0) => guards(&latchd).await,
            (Callers::Rust, _) => Shape::Spread.run(&redis).await,
        };
        let outcomes = in_turns(row, urls.len(), turn).await;
        let (ours, theirs) = (outcomes[0].rate, outcomes[1].rate);
        println!(
            "| {row} | {peer} | {ours:.0} | {theirs:.0} | {:.2} |",
            ours / theirs
        );
    }
    println!();
}

/// `make bench` installs the packages in `target/installed`.
fn python() -> Command {
    let mut command = Command::new(project("target/venv/bin/python"));
    command.arg(project("benches/libraries/cycles.py"));
    command.env("PYTHONPATH", project("target/installed/python"));
    command
}

fn node() -> Command {
    let mut command = Command::new("node");
    command.arg(project("benches/libraries/cycles.js"));
    command.current_dir(project("target/installed"));
    command
}

async fn script(mut command: Command, style: &str, count: usize, url: &str) -> Outcome {
    let seconds = RUN.as_secs_f64().to_string();
    command.args([style, &count.to_string(), url, WARM_UP_SECONDS, &seconds]);
    Outcome {
        rate: run(&mut command).await.ok().trim().parse().unwrap(),
        ..Outcome::default()
    }
}

struct GuardLocker {
    client: Client,
    key: String,
    guard: Option<Guard>,
}

impl load::Client for GuardLocker {
    async fn acquire(&mut self) -> Option<u64> {
        let guard = self.client.lock([&self.key], Options::default()).await;
        self.guard.insert(guard.unwrap()).fence()
    }

    async fn release(&mut self) {
        self.guard.take().unwrap().release().await.unwrap();
    }
}

async fn guards(server: &Server) -> Outcome {
    let client = Client::new(&server.nodes[0].url).unwrap();
    let locker = |number| GuardLocker {
        client: client.clone(),
        key: format!("key{number}"),
        guard: None,
    };
    measure(server, (0..64).map(locker).collect(), false).await
}
