//! The other ways in which users call latchd, each against the plainest way in the same run.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use futures_util::future::join_all;

use crate::{
    clients::{Locker, Protocol, SetLocker},
    load::{Client, Outcome, RUN, Shape, in_turns, measure, micros},
    servers::{Server, Store},
    support::{Cluster, Node, Redis, free_port, latchd, nodes, tls},
    wanted,
    wire::{Connection, dial},
};

/// A cycle of two requests that are always the same. One can be left empty.
struct Scripted {
    port: u16,
    /// `None` for a new connection each time.
    http: Option<Connection>,
    requests: [(String, String); 2],
}

impl Scripted {
    async fn send(&mut self, which: usize) {
        let (line, body) = &self.requests[which];
        match &mut self.http {
            _ if line.is_empty() => {}
            Some(http) => _ = http.ok(format_args!("{line}"), body).await,
            None => {
                // A reset leaves no closed socket behind to use up the ports.
                let socket = dial(self.port).await;
                socket.set_zero_linger().unwrap();
                Connection::over(socket)
                    .ok(format_args!("{line}"), body)
                    .await;
            }
        }
    }
}

impl Client for Scripted {
    async fn acquire(&mut self) -> Option<u64> {
        (self.send(0).await, None).1
    }

    async fn release(&mut self) {
        self.send(1).await;
    }
}

struct Reqwest {
    http: reqwest::Client,
    url: String,
}

impl Client for Reqwest {
    async fn acquire(&mut self) -> Option<u64> {
        let response = self.http.post(&self.url).send().await.unwrap();
        response.error_for_status().unwrap().bytes().await.unwrap();
        None
    }

    async fn release(&mut self) {
        let response = self.http.delete(&self.url).send().await.unwrap();
        response.error_for_status().unwrap();
    }
}

pub async fn compare() {
    let rows = [
        "plain",
        "keys of 500 bytes",
        "JSON bodies",
        "an owner of 1 KiB",
        "a token",
        "HTTPS",
        "a new connection for each request",
        "an event stream open",
        "two renewals",
        "two inspections",
        "one list of 100 among 100,000",
        "reqwest, HTTP/1.1",
        "reqwest, HTTP/2",
    ];
    for store in [Store::File, Store::Redis] {
        let rows: Vec<_> = rows
            .into_iter()
            .filter(|row| *row == "plain" || wanted(&format!("{store} {row}")))
            .collect();
        if rows.len() > 1 {
            let title = format!("{store}, spread");
            print(
                &title,
                &rows,
                &in_turns(&title, rows.len(), async |turn| {
                    interface(store, rows[turn]).await
                })
                .await,
            );
        }
    }
    if wanted("deployments") {
        deployments().await;
    }
    if wanted("commands") {
        commands().await;
    }
}

async fn interface(store: Store, row: &str) -> Outcome {
    let files = tls::certificates();
    let mut server = Server::latchd(
        store,
        1,
        if row == "a token" {
            &["--token", "benchmark-secret"]
        } else {
            &[]
        },
    )
    .await;
    if row == "HTTPS" {
        let location = server.redis.as_ref().map_or(
            format!("file:{}", server.folder.path().display()),
            Redis::url,
        );
        // One that was killed would have to be waited out.
        server.nodes.remove(0).stop().await;
        server.nodes.push(
            Node::launch(&mut latchd(&[
                "serve",
                "--store",
                &location,
                "--tls-cert",
                &files.cert,
                "--tls-key",
                &files.key,
            ]))
            .await,
        );
        // It waits out the moment in which a node joins.
        let mut first =
            Connection::over(tls::handshake(dial(server.nodes[0].port).await, &files.ca).await);
        first.ok(format_args!("GET /locks/k"), "").await;
    }
    let (port, url) = (server.nodes[0].port, &server.nodes[0].url);
    if row.starts_with("reqwest") {
        let builder = reqwest::Client::builder().no_proxy();
        let http = if row.ends_with("HTTP/2") {
            builder.http2_prior_knowledge()
        } else {
            builder
        }
        .build()
        .unwrap();
        let client = |n| Reqwest {
            http: http.clone(),
            url: format!("{url}/locks/key{n}?lease={}", uuid::Uuid::new_v4()),
        };
        return measure(&server, (0..64).map(client).collect(), false).await;
    }
    for batch in 0..if row.contains("list") { 100 } else { 0 } {
        SetLocker::new(port, &format!("listed/{batch}"), 1000)
            .await
            .acquire()
            .await;
    }
    let client = async |n: usize| {
        let (lease, none) = (uuid::Uuid::new_v4(), String::new);
        let key = format!(
            "{}{n}",
            if row.contains("500") {
                "k".repeat(498)
            } else {
                "key".into()
            }
        );
        let line = |method| (format!("{method} /locks/{key}?lease={lease}"), none());
        let json = |method, rest| {
            (
                format!("{method} /locks/{key}"),
                format!(r#"{{"lease": "{lease}"{rest}}}"#),
            )
        };
        let mut http = if row == "HTTPS" {
            Connection::over(tls::handshake(dial(port).await, &files.ca).await)
        } else {
            Connection::open(port).await
        };
        http.headers = if row == "a token" {
            "authorization: Bearer benchmark-secret\r\n"
        } else {
            ""
        };
        let requests = match row {
            "JSON bodies" => [
                json(
                    "POST",
                    r#", "ttl": "30s", "wait": "10s", "owner": "worker-1""#,
                ),
                json("DELETE", ""),
            ],
            "an owner of 1 KiB" => [
                (line("POST").0, format!("owner={}", "o".repeat(1024))),
                line("DELETE"),
            ],
            "two renewals" => {
                (
                    http.ok(format_args!("{}", line("POST").0), "").await,
                    [line("PATCH"), line("PATCH")],
                )
                    .1
            }
            "two inspections" => [(); 2].map(|()| (format!("GET /locks/{key}"), none())),
            _ if row.contains("list") => [("GET /locks".into(), none()), (none(), none())],
            _ => [line("POST"), line("DELETE")],
        };
        Scripted {
            port,
            http: (!row.contains("new connection")).then_some(http),
            requests,
        }
    };
    let clients = join_all((0..64).map(client)).await;
    let follow = async {
        if row.contains("stream") {
            let mut stream = Connection::open(port).await;
            stream.send(format_args!("GET /events"), "").await;
            loop {
                stream.next_bytes().await;
            }
        }
        std::future::pending().await
    };
    tokio::select! { outcome = measure(&server, clients, false) => outcome, never = follow => never }
}

async fn deployments() {
    let (near, far, primary, cluster) = tokio::join!(
        Redis::start(),
        Redis::start(),
        Redis::start(),
        Cluster::start()
    );
    let _replica = Redis::replica_of(primary.port).await;
    let urls = [
        near.url(),
        format!("redis://127.0.0.1:{}", delayed(far.port)),
        primary.url(),
        cluster.url(),
    ];
    let servers = join_all(
        urls.iter()
            .map(async |url| Server::on(nodes::<1>(url).await.into())),
    )
    .await;
    let rows = [
        "Redis on loopback",
        "Redis 1 ms away",
        "Redis with a replica",
        "Cluster of 3 shards with replicas",
    ];
    for (title, shape) in [
        ("spread", Shape::Spread),
        ("solo", Shape::Solo),
        ("hot", Shape::Hot(64)),
    ] {
        print(
            title,
            &rows,
            &in_turns(title, rows.len(), async |turn| {
                shape.run(&servers[turn]).await
            })
            .await,
        );
    }
    print(
        "keys in sets of 100",
        &rows,
        &in_turns("sets", rows.len(), async |turn| {
            crate::peers::sets(&servers[turn], 100).await
        })
        .await,
    );
}

/// A port that leads to `port`, half a millisecond away in each direction. Threads time that finer than tokio does.
fn delayed(port: u16) -> u16 {
    let pump = |mut from: TcpStream, mut to: TcpStream| {
        let (sender, under_way) = mpsc::channel::<(Instant, Vec<u8>)>();
        to.set_nodelay(true).unwrap();
        thread::spawn(move || {
            under_way.iter().try_for_each(|(due, bytes)| {
                (thread::sleep(due - Instant::now()), to.write_all(&bytes)).1
            })
        });
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                sender
                    .send((
                        Instant::now() + Duration::from_micros(450),
                        buffer[..length].into(),
                    ))
                    .ok();
            }
        });
    };
    let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let own_port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else {
                return;
            };
            pump(client.try_clone().unwrap(), server.try_clone().unwrap());
            pump(server, client);
        }
    });
    own_port
}

async fn commands() {
    let (server, etcd) = (
        Server::latchd(Store::File, 1, &[]).await,
        Server::etcd().await,
    );
    Locker::new(Protocol::Latchd, server.ports[0], "held".into())
        .await
        .acquire()
        .await;
    let mut rows = vec!["latchd run k -- true", "latchd status held", "latchd list"];
    rows.extend(etcd.as_ref().map(|_| "etcdctl lock k true"));
    let run = async |turn: usize| {
        let words: Vec<_> = rows[turn].split(' ').collect();
        let mut command = if words[0] == "latchd" {
            server.nodes[0].cli(&[])
        } else {
            Command::new(words[0])
        };
        command.args(&words[1..]).envs(
            etcd.iter()
                .map(|etcd| ("ETCDCTL_ENDPOINTS", format!("127.0.0.1:{}", etcd.ports[0]))),
        );
        let (started, mut times) = (Instant::now(), Vec::new());
        while started.elapsed() < RUN {
            let begun = Instant::now();
            assert!(command.stdout(Stdio::null()).status().unwrap().success());
            times.push(begun.elapsed());
        }
        times.sort();
        Outcome {
            rate: times.len() as f64 / started.elapsed().as_secs_f64(),
            p50: times[times.len() / 2],
            ..Outcome::default()
        }
    };
    print(
        "commands",
        &rows,
        &in_turns("commands", rows.len(), run).await,
    );
}

fn print(title: &str, rows: &[&str], outcomes: &[Outcome]) {
    println!("| {title} | a second | ÷ the first | p50 ms | node CPU µs |\n|---|--:|--:|--:|--:|");
    for (
        row,
        Outcome {
            rate,
            p50,
            cpu_per_cycle: [cpu, _],
            ..
        },
    ) in rows.iter().zip(outcomes)
    {
        let cpu = if cpu.is_zero() {
            String::new()
        } else {
            format!("{:.1}", micros(*cpu))
        };
        println!(
            "| {row} | {rate:.0} | {:.2} | {:.2} | {cpu} |",
            rate / outcomes[0].rate,
            micros(*p50) / 1e3
        );
    }
    println!();
}
