//! Starts latchd and its peers on loopback, with their default settings but for durability.

use std::{ffi::OsStr, fs, path::Path, process::Command, time::Duration};

use axum::{Router, http::StatusCode, routing::post, serve::ListenerExt};
use futures_util::future::join_all;
use tempfile::TempDir;

use crate::{
    clients::{COMPARE_AND_DELETE, Protocol},
    support::{Node, Process, Redis, binary, free_port, project, until},
};

/// The argument that makes this program the server with no lock logic.
pub const BARE_AXUM: &str = "serve-bare-axum";

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Store {
    File,
    Redis,
    Memory,
}

pub struct Server {
    pub name: &'static str,
    pub protocol: Protocol,
    pub ports: Vec<u16>,
    pub nodes: Vec<Node>,
    pub redis: Option<Redis>,
    pub folder: TempDir,
    peer: Option<Process>,
}

impl Server {
    fn new(name: &'static str, protocol: Protocol) -> Self {
        // Not the system's temporary folder, which can be in memory, where a sync is free.
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self {
            name,
            protocol,
            ports: vec![free_port()],
            nodes: Vec::new(),
            redis: None,
            folder,
            peer: None,
        }
    }

    pub async fn latchd(store: Store, nodes: usize, flags: &[&str]) -> Self {
        Self::build_of_latchd(&binary(), store, nodes, flags).await
    }

    pub async fn build_of_latchd(
        program: &OsStr,
        store: Store,
        nodes: usize,
        flags: &[&str],
    ) -> Self {
        let mut server = Self::new("latchd", Protocol::Latchd);
        let location = match store {
            Store::File => format!("file:{}", server.folder.path().display()),
            Store::Redis => server.redis.insert(Redis::start().await).url(),
            Store::Memory => "memory".into(),
        };
        let start = async |_| {
            let mut command = Command::new(program);
            let node =
                Node::launch(command.args(["serve", "--store", &location]).args(flags)).await;
            node.ready().await;
            node
        };
        let nodes = join_all((0..nodes).map(start)).await;
        server.with_nodes(nodes)
    }

    pub fn on(nodes: Vec<Node>) -> Self {
        Self::new("latchd", Protocol::Latchd).with_nodes(nodes)
    }

    fn with_nodes(self, nodes: Vec<Node>) -> Self {
        Self {
            ports: nodes.iter().map(|node| node.port).collect(),
            nodes,
            ..self
        }
    }

    pub async fn bare_axum() -> Option<Self> {
        let server = Self::new("bare axum", Protocol::Latchd);
        let line = format!("{BARE_AXUM} {}", server.ports[0]);
        server
            .run(std::env::current_exe().ok()?.to_str()?, &line, "/locks/k")
            .await
    }

    pub async fn redis_itself() -> Option<Self> {
        let redis = Redis::start().await;
        load_script(&redis).await;
        Some(Self {
            ports: vec![redis.port],
            redis: Some(redis),
            ..Self::new("Redis itself", Protocol::Redis)
        })
    }

    pub async fn webdis(store: Store) -> Option<Self> {
        let mut server = Self::new("Webdis", Protocol::Webdis);
        let durable = format!(
            "appendonly yes\nappendfsync always\ndir {}",
            server.folder.path().display()
        );
        let redis = server
            .redis
            .insert(Redis::with(if store == Store::File { &durable } else { "" }).await);
        load_script(redis).await;
        let config = serde_json::json!({
            "redis_host": "127.0.0.1", "redis_port": redis.port, "http_host": "127.0.0.1", "http_port": server.ports[0],
            "threads": 2, "daemonize": false, "verbosity": 0, "logfile": "/dev/null",
        });
        fs::write(server.folder.path().join("webdis.json"), config.to_string()).unwrap();
        server.run("webdis", "webdis.json", "/PING").await
    }

    pub async fn etcd() -> Option<Self> {
        let server = Self::new("etcd", Protocol::Etcd);
        let [client, peer] =
            [server.ports[0], free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let line = format!(
            "--listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer} \
             --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        );
        server.run("etcd", &line, "/health").await
    }

    pub async fn consul(store: Store) -> Option<Self> {
        let server = Self::new(
            if store == Store::File {
                "Consul"
            } else {
                "Consul -dev"
            },
            Protocol::Consul,
        );
        let config = serde_json::json!({
            "disable_update_check": true, "log_level": "err", "bind_addr": "127.0.0.1", "client_addr": "127.0.0.1",
            "ports": {"http": server.ports[0], "server": free_port(), "serf_lan": free_port(), "serf_wan": -1, "dns": -1, "grpc": -1},
        });
        fs::write(server.folder.path().join("consul.json"), config.to_string()).unwrap();
        let mode = if store == Store::File {
            "-server -bootstrap -data-dir data"
        } else {
            "-dev"
        };
        let server = server
            .run(
                "consul",
                &format!("agent {mode} -config-file consul.json"),
                "/v1/status/leader",
            )
            .await?;
        until(async || {
            get(server.ports[0], "/v1/health/state/passing")
                .await
                .is_some_and(|body| body.contains("serfHealth"))
        })
        .await;
        Some(server)
    }

    pub async fn throttle() -> Option<Self> {
        let server = Self::new("throttle", Protocol::Throttle);
        let keys: String = (0..64).map(|client| format!("key{client} = 1\n")).collect();
        fs::write(
            server.folder.path().join("throttle.toml"),
            format!("[semaphores]\nhot = 1\n{keys}"),
        )
        .unwrap();
        let line = format!("--address 127.0.0.1 --port {}", server.ports[0]);
        server.run("throttle", &line, "/health").await
    }

    /// Returns `None`, and says so, if the program is not installed.
    async fn run(mut self, program: &str, arguments: &str, probe: &str) -> Option<Self> {
        let path = std::env::var_os("PATH")?;
        let folders = std::env::split_paths(&path)
            .chain(["target/peers/bin", "target/peers/conda/bin"].map(project));
        let Some(found) = folders
            .map(|folder| folder.join(program))
            .find(|candidate| candidate.is_file())
        else {
            println!("{} is left out: `{program}` is not installed.\n", self.name);
            return None;
        };
        self.peer = Some(Process::spawn(
            Command::new(found)
                .args(arguments.split(' '))
                .current_dir(&self.folder),
        ));
        until(async || get(self.ports[0], probe).await.is_some()).await;
        Some(self)
    }

    /// The processor time so far of the processes that answer, and of Redis.
    pub fn cpu(&self) -> [Duration; 2] {
        let front = self
            .nodes
            .iter()
            .map(|node| &node.process)
            .chain(&self.peer);
        [
            front.map(cpu).sum(),
            self.redis.iter().map(|redis| cpu(&redis.process)).sum(),
        ]
    }
}

async fn load_script(redis: &Redis) {
    let mut connection = redis::Client::open(redis.url())
        .unwrap()
        .get_multiplexed_async_connection()
        .await
        .unwrap();
    redis::Script::new(COMPARE_AND_DELETE)
        .load_async(&mut connection)
        .await
        .unwrap();
}

async fn get(port: u16, path: &str) -> Option<String> {
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .ok()?;
    let response = client
        .get(format!("http://127.0.0.1:{port}{path}"))
        .send()
        .await
        .ok()?;
    if response.status().is_server_error() {
        None
    } else {
        response.text().await.ok()
    }
}

fn cpu(process: &Process) -> Duration {
    nix::time::clock_getcpuclockid(process.pid())
        .and_then(|clock| clock.now())
        .unwrap()
        .into()
}

pub fn resident_bytes(process: &Process) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    1024.0
        * status
            .split_once("VmRSS:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
}

/// To files, so far.
pub fn written_bytes(process: &Process) -> f64 {
    let counts = fs::read_to_string(format!("/proc/{}/io", process.pid())).unwrap();
    let written = counts
        .lines()
        .find_map(|line| line.strip_prefix("write_bytes: "));
    written.unwrap().parse().unwrap()
}

pub fn disk_bytes(folder: &Path) -> f64 {
    fs::read_dir(folder)
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().len() as f64)
        .sum::<f64>()
        .abs()
}

/// The ceiling: latchd's routes and a reply of its size, on one thread as latchd has here.
pub async fn serve_bare_axum(port: &str) {
    const GRANT: &str = r#"{"key":"key0","fence":null,"lease":"6f1c2a9e-5b7d-4c3e-8a10-92d4e7f0b6a3","mode":"exclusive","owner":null,"ttl_ms":30000,"waited_ms":0,"expires_at":"2027-01-02T06:48:21.000Z","degraded":false}"#;
    let methods =
        post(async || (StatusCode::CREATED, GRANT)).delete(async || StatusCode::NO_CONTENT);
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}"))
        .await
        .unwrap();
    let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap());
    axum::serve(listener, Router::new().route("/locks/{*key}", methods))
        .await
        .unwrap();
}
