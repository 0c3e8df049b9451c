//! Heavy uses that are within the default limits. Each returns what else there is to say of it.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::{sleep, sleep_until, timeout};

use crate::{
    growth::fill,
    servers::{Server, resident_bytes, written_bytes},
    support::until,
    wire::{Connection, member},
};

const LENGTH: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, strum::Display, strum::EnumIter)]
pub enum Heavy {
    #[strum(to_string = "1,000 clients list a rare prefix among 500,000 leases")]
    Lists,
    #[strum(to_string = "400 readers each take the same 1,000 keys")]
    SharedSets,
    #[strum(to_string = "900 sets of 1,000 keys wait")]
    WaitingSets,
    #[strum(to_string = "5,000 streams do not read 10,000 events")]
    UnreadStreams,
    #[strum(to_string = "1,000 readers with 1 KiB owners renew each second")]
    Renewals,
    #[strum(to_string = "200,000 leases expire at once")]
    Expiries,
    #[strum(to_string = "100 clients send batches of 1,000")]
    Batches,
    #[strum(to_string = "500 clients inspect a key with 1,000 holders")]
    Inspections,
    #[strum(to_string = "1,000 clients search a full history")]
    History,
    #[strum(to_string = "300 clients queue for a pool of 1,000")]
    Pool,
    #[strum(to_string = "50 clients cycle sets of 1,000 long keys")]
    LongSets,
}

impl Heavy {
    /// What comes before the bystander's timing starts.
    pub async fn prepare(self, server: &Server) {
        match self {
            Self::Lists => fill(server, 500_000).await,
            Self::Inspections => drop(readers(server, "").await),
            Self::History => {
                let mut http = connect(server).await;
                for (batch, ttl) in (0..30).zip(["100ms", "1s", "2s"].iter().cycle()) {
                    let body = json!({"keys": keys(&format!("past/{batch}"), 1000), "ttl": ttl});
                    http.ok(format_args!("POST /locks"), &body.to_string())
                        .await;
                }
                until(async || server.nodes[0].metric("leases").await == 0.0).await;
            }
            _ => {}
        }
    }

    pub async fn run(self, server: &Server) -> String {
        match self {
            Self::Lists => get_all_the_time(server, 1000, "/locks?prefix=rare").await,
            Self::SharedSets => shared_sets(server).await,
            Self::WaitingSets => waiting_sets(server).await,
            Self::UnreadStreams => unread_streams(server).await,
            Self::Renewals => renewals(server).await,
            Self::Expiries => expiries(server).await,
            Self::Batches => batches(server).await,
            Self::Inspections => get_all_the_time(server, 500, "/locks/crowd").await,
            Self::History => {
                get_all_the_time(server, 1000, "/history?prefix=past&page_size=1000").await
            }
            Self::Pool => pool(server).await,
            Self::LongSets => long_sets(server).await,
        }
    }
}

async fn connect(server: &Server) -> Connection {
    Connection::open(server.ports[0]).await
}

fn keys(prefix: &str, count: usize) -> Vec<String> {
    (0..count)
        .map(|number| format!("{prefix}/{number}"))
        .collect()
}

fn lease(number: usize) -> String {
    format!("lease-{number:012}")
}

/// Has `clients` each take `turn` again and again, and says how many turns there were in a second.
async fn all_the_time(
    server: &Server,
    clients: usize,
    turn: impl AsyncFn(&mut Connection, usize),
) -> String {
    let turns = std::cell::Cell::new(0.0);
    let client = async |number| {
        let mut http = connect(server).await;
        loop {
            turn(&mut http, number).await;
            turns.set(turns.get() + 1.0);
        }
    };
    timeout(LENGTH, join_all((0..clients).map(client)))
        .await
        .ok();
    format!("{:.0} a second", turns.get() / LENGTH.as_secs_f64())
}

async fn get_all_the_time(server: &Server, clients: usize, target: &str) -> String {
    all_the_time(server, clients, async |http, _| {
        _ = http.call(format_args!("GET {target}"), "").await
    })
    .await
}

async fn shared_sets(server: &Server) -> String {
    let body = json!({"keys": keys("shared", 1000), "mode": "shared", "ttl": "5m", "wait": "1m"})
        .to_string();
    let take = async |_| {
        _ = connect(server)
            .await
            .ok(format_args!("POST /locks"), &body)
            .await
    };
    let started = Instant::now();
    join_all((0..400).map(take)).await;
    format!("all granted in {:.1} s", started.elapsed().as_secs_f64())
}

async fn waiting_sets(server: &Server) -> String {
    let mut holder = connect(server).await;
    holder.ok(format_args!("POST /locks/gate?ttl=1h"), "").await;
    let mut waiters = Vec::new();
    for set in 0..900 {
        let (mut http, mut keys) = (connect(server).await, keys(&format!("set/{set}"), 999));
        keys.push("gate".into());
        http.send(
            format_args!("POST /locks?wait=10m"),
            &json!({"keys": keys}).to_string(),
        )
        .await;
        waiters.push(http);
    }
    until(async || server.nodes[0].metric("waiters").await == 900.0).await;
    let before: Duration = server.cpu().iter().sum();
    sleep(LENGTH).await;
    let share = (server.cpu().iter().sum::<Duration>() - before).div_duration_f64(LENGTH);
    let megabytes = || resident_bytes(&server.nodes[0].process) / 1e6;
    let peak = megabytes();
    drop(waiters);
    sleep(3 * LENGTH).await;
    format!(
        "{:.1}% of a core; {peak:.0} MB, and {:.0} afterwards",
        100.0 * share,
        megabytes()
    )
}

async fn unread_streams(server: &Server) -> String {
    const STREAMS: usize = 5000;
    let before = resident_bytes(&server.nodes[0].process);
    let mut streams = Vec::new();
    for _ in 0..STREAMS {
        let mut stream = connect(server).await;
        stream
            .send(format_args!("GET /events?prefix=watched"), "")
            .await;
        stream.next_bytes().await;
        streams.push(stream);
    }
    let (mut http, body) = (
        connect(server).await,
        json!({"keys": keys("watched", 100)}).to_string(),
    );
    for method in ["POST", "DELETE"].repeat(50) {
        http.ok(format_args!("{method} /locks?lease={}", lease(0)), &body)
            .await;
    }
    sleep(LENGTH).await;
    let each = (resident_bytes(&server.nodes[0].process) - before) / STREAMS as f64;
    format!("{:.0} KB for each", each / 1e3)
}

async fn readers(server: &Server, owner: &str) -> Connection {
    let mut http = connect(server).await;
    for number in 0..1000 {
        let lease = lease(number);
        http.ok(
            format_args!("POST /locks/crowd?mode=shared&lease={lease}&owner={owner}"),
            "",
        )
        .await;
    }
    http
}

async fn renewals(server: &Server) -> String {
    let mut http = readers(server, &"x".repeat(1024)).await;
    let (before, started) = (written_bytes(&server.nodes[0].process), Instant::now());
    for turn in 0..LENGTH.as_millis() as usize {
        sleep_until((started + Duration::from_millis(turn as u64)).into()).await;
        http.ok(
            format_args!("PATCH /locks/crowd?lease={}", lease(turn % 1000)),
            "",
        )
        .await;
    }
    let written = written_bytes(&server.nodes[0].process) - before;
    format!(
        "{:.1} MB a second written",
        written / 1e6 / started.elapsed().as_secs_f64()
    )
}

async fn expiries(server: &Server) -> String {
    let (mut http, end) = (connect(server).await, Instant::now() + 3 * LENGTH);
    let mut ends = Vec::new();
    for set in 0..200 {
        let (body, ttl) = (
            json!({"keys": keys(&format!("set/{set}"), 1000)}),
            end - Instant::now(),
        );
        http.ok(
            format_args!("POST /locks?ttl={}ms", ttl.as_millis()),
            &body.to_string(),
        )
        .await;
        ends.push(Instant::now() + ttl);
    }
    let wait = async |(set, end): (usize, Instant)| {
        connect(server)
            .await
            .ok(format_args!("POST /locks/set/{set}/999?wait=1m"), "")
            .await;
        end.elapsed()
    };
    let latest = join_all(ends.into_iter().enumerate().map(wait))
        .await
        .into_iter()
        .max();
    until(async || server.nodes[0].metric("leases").await < 1000.0).await;
    format!("their waiters are {} ms late", latest.unwrap().as_millis())
}

async fn batches(server: &Server) -> String {
    let body = |client, op| {
        let call = |key| json!({"op": op, "key": key, "lease": lease(client)});
        Value::from_iter(keys(&format!("batch/{client}"), 1000).into_iter().map(call)).to_string()
    };
    let bodies: Vec<_> = (0..100)
        .map(|client| [body(client, "acquire"), body(client, "release")])
        .collect();
    let cycle = async |http: &mut Connection, client: usize| {
        for body in &bodies[client] {
            http.ok(format_args!("POST /batch"), body).await;
        }
    };
    all_the_time(server, bodies.len(), cycle).await
}

/// All but ten of its keys are taken for good.
async fn pool(server: &Server) -> String {
    let taken = json!({"keys": keys("pool", 990)}).to_string();
    connect(server)
        .await
        .ok(format_args!("POST /locks"), &taken)
        .await;
    let body = json!({"keys": keys("pool", 1000), "pick": 1, "wait": "1m"}).to_string();
    let cycle = async |http: &mut Connection, _| {
        let grant = http
            .ok(format_args!("POST /locks"), &body)
            .await
            .replace('[', "");
        let (key, lease) = (member(&grant, r#""keys""#), member(&grant, r#""lease""#));
        http.ok(format_args!("DELETE /locks/{key}?lease={lease}"), "")
            .await;
    };
    all_the_time(server, 300, cycle).await
}

async fn long_sets(server: &Server) -> String {
    let body = |client| {
        json!({"keys": keys(&format!("{client:0>500}"), 1000), "lease": lease(client)}).to_string()
    };
    let (bodies, owner): (Vec<_>, _) = ((0..50).map(body).collect(), "x".repeat(1024));
    let cycle = async |http: &mut Connection, client: usize| {
        http.ok(format_args!("POST /locks?owner={owner}"), &bodies[client])
            .await;
        http.ok(format_args!("DELETE /locks"), &bodies[client])
            .await;
    };
    all_the_time(server, bodies.len(), cycle).await
}
