//! The real binary, and plain HTTP to it.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use nix::sys::signal::Signal;
use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::Value;
use tempfile::TempDir;
use tokio::task::JoinHandle;

use super::{PATIENCE, Process, free_port, tls::Certificates, until};

/// `TEST_BINARY` names another build, such as the release one.
pub fn binary() -> OsString {
    std::env::var_os("TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_latchd").into())
}

/// The binary, free of the settings of whoever runs the tests.
pub fn latchd(arguments: &[&str]) -> Command {
    let mut command = Command::new(binary());
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("LATCHD_"))
    {
        command.env_remove(name);
    }
    command.args(arguments);
    command
}

/// The logs of the nodes in a state folder.
pub fn logs_in(state: &Path) -> Vec<PathBuf> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    entries(state.into())
        .flat_map(|store| entries(store.path()))
        .map(|file| file.path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "log"))
        .collect()
}

pub struct Node {
    pub process: Process,
    pub port: u16,
    pub url: String,
    pub token: Option<&'static str>,
    pub http: reqwest::Client,
    /// Its own, unless it was given `--state`. It is kept through a restart.
    pub state: TempDir,
    command: Command,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// JSON, or else the text.
    pub body: Value,
}

pub struct Stream {
    response: reqwest::Response,
    unread: String,
}

impl Node {
    pub async fn memory() -> Self {
        Self::start(&["--store", "memory"]).await
    }

    /// On the memory store, behind HTTPS.
    pub async fn secure(files: &Certificates) -> Self {
        let mut command = latchd(&["serve", "--store", "memory"]);
        command.args(["--tls-cert", &files.cert, "--tls-key", &files.key]);
        let mut node = Self::launch(&mut command).await;
        let ca = reqwest::Certificate::from_pem(&std::fs::read(&files.ca).unwrap()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([ca]);
        node.url = node.url.replace("http:", "https:");
        node.http = client.build().unwrap();
        node
    }

    pub async fn start(arguments: &[&str]) -> Self {
        let node = Self::launch(latchd(&["serve"]).args(arguments)).await;
        node.ready().await;
        node
    }

    /// Runs `template` on a free port, and waits only until it listens.
    pub async fn launch(template: &mut Command) -> Self {
        let (port, mut command) = (free_port(), std::mem::replace(template, Command::new("")));
        let state = TempDir::new().unwrap();
        command.env("LATCHD_STATE", state.path());
        let process = Process::spawn(command.env("LATCHD_LISTEN", format!("127.0.0.1:{port}")));
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(PATIENCE)
            .build()
            .unwrap();
        let mut node = Self {
            process,
            port,
            url: format!("http://127.0.0.1:{port}"),
            token: None,
            http,
            state,
            command,
        };
        node.listening().await;
        node
    }

    /// Kills it if it still runs, and starts it again on the same port.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.listening().await;
    }

    /// The same, with another command.
    pub async fn restart_as(&mut self, command: Command) {
        self.command = command;
        self.command.env("LATCHD_STATE", self.state.path());
        self.command
            .env("LATCHD_LISTEN", format!("127.0.0.1:{}", self.port));
        self.restart().await;
    }

    pub async fn stop(&mut self) {
        self.process.signal(Signal::SIGTERM);
        self.process.ended().await.ok();
    }

    /// Whether a copy of the record of `key` has gone into its state folder.
    pub fn has_saved(&self, key: &str) -> bool {
        let mut logs = logs_in(self.state.path()).into_iter().flat_map(fs::read);
        logs.any(|log| log.windows(key.len()).any(|word| word == key.as_bytes()))
    }

    async fn listening(&mut self) {
        until(async || {
            assert!(
                self.process.is_running(),
                "latchd has exited: {}",
                self.process.stderr()
            );
            self.process.stderr().contains("listening on")
        })
        .await;
    }

    pub async fn ready(&self) {
        until(async || self.get("/readyz").await.status == 200).await;
    }

    /// A client command that is pointed at this node.
    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = latchd(arguments);
        command.env("LATCHD_URL", &self.url).env("SHELL", "/bin/sh");
        command
    }

    /// A `target` that does not start with `/` is a key, with its query.
    pub fn request(&self, method: Method, target: &str) -> RequestBuilder {
        let request = self.http.request(
            method,
            format!(
                "{}{}{target}",
                self.url,
                if target.starts_with('/') {
                    ""
                } else {
                    "/locks/"
                }
            ),
        );
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    pub async fn get(&self, target: &str) -> Reply {
        Reply::to(self.request(Method::GET, target)).await
    }

    pub async fn post(&self, target: &str) -> Reply {
        Reply::to(self.request(Method::POST, target)).await
    }

    pub async fn patch(&self, target: &str) -> Reply {
        Reply::to(self.request(Method::PATCH, target)).await
    }

    pub async fn delete(&self, target: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, target)).await
    }

    /// A request for a set of keys.
    pub async fn set(&self, method: Method, body: Value) -> Reply {
        Reply::to(self.request(method, "/locks").json(&body)).await
    }

    /// Acquires, and returns the grant.
    pub async fn take(&self, target: &str) -> Reply {
        self.post(target).await.is(201)
    }

    /// Renews a grant of one key, which any node may have made.
    pub async fn renew(&self, grant: &Reply) -> Reply {
        self.patch(grant.header("location")).await
    }

    pub async fn release(&self, grant: &Reply) -> Reply {
        self.delete(grant.header("location")).await
    }

    /// Starts an acquire, and returns once it is counted as waiting. Aborting it closes its socket.
    pub async fn queue(&self, key: &str, query: &str) -> JoinHandle<Reply> {
        let before = self.waiting(key).await;
        let waiter = tokio::spawn(Reply::to(
            self.request(Method::POST, &format!("{key}?wait=50s&{query}")),
        ));
        self.has_waiting(key, before + 1).await;
        waiter
    }

    pub async fn waiting(&self, key: &str) -> u64 {
        self.get(key).await.is(200).number("waiting")
    }

    pub async fn has_waiting(&self, key: &str, count: u64) {
        until(async || self.get(key).await.body["waiting"] == count).await;
    }

    pub async fn is_locked(&self, key: &str) -> bool {
        self.get(key).await.is(200).body["locked"] == true
    }

    pub async fn frees(&self, key: &str) {
        until(async || !self.is_locked(key).await).await;
    }

    /// Every key that a list returns, page by page.
    pub async fn list(&self, query: &str) -> Vec<Vec<String>> {
        let (mut pages, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor {
            let page = self
                .get(&format!("/locks?cursor={from}&{query}"))
                .await
                .is(200)
                .body;
            pages.push(
                page["locks"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|lock| lock["key"].as_str().unwrap().into())
                    .collect(),
            );
            cursor = page["cursor"].as_str().map(Into::into);
        }
        pages
    }

    pub async fn metric(&self, name: &str) -> f64 {
        let metrics = self.get("/metrics").await.is(200).body;
        let value = metrics
            .as_str()
            .unwrap()
            .lines()
            .find_map(|line| line.strip_prefix(&format!("latchd_{name} ")));
        value.map_or(0.0, |value| value.parse().unwrap())
    }

    pub async fn events(&self, query: &str) -> Stream {
        let response = self
            .request(Method::GET, &format!("/events?{query}"))
            .send()
            .await
            .unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Stream {
            response,
            unread: String::new(),
        }
    }
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        Self::try_to(request).await.unwrap()
    }

    pub async fn try_to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let (status, headers, text) = (
            response.status().as_u16(),
            response.headers().clone(),
            response.text().await?,
        );
        Ok(Self {
            status,
            headers,
            body: serde_json::from_str(&text).unwrap_or(text.into()),
        })
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.body);
        self
    }

    /// Asserts a problem with this code, whose detail has `words` in it.
    #[track_caller]
    pub fn fails(self, status: u16, code: &str, words: &str) -> Self {
        let problem = self.is(status);
        assert_eq!(problem.header("content-type"), "application/problem+json");
        assert!(
            problem.body["code"] == code && problem.text("detail").contains(words),
            "{words:?} in {}",
            problem.body
        );
        problem
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    #[track_caller]
    pub fn text(&self, field: &str) -> &str {
        self.body[field]
            .as_str()
            .unwrap_or_else(|| panic!("no {field} in {}", self.body))
    }

    #[track_caller]
    pub fn number(&self, field: &str) -> u64 {
        self.body[field]
            .as_u64()
            .unwrap_or_else(|| panic!("no {field} in {}", self.body))
    }

    #[track_caller]
    pub fn fence(&self) -> u64 {
        self.number("fence")
    }
}

impl Stream {
    /// The next event's name and data, or `None` at the end of the stream.
    pub async fn next(&mut self) -> Option<(String, Value)> {
        loop {
            let Some((frame, rest)) = self.unread.split_once("\n\n") else {
                self.unread += str::from_utf8(&self.response.chunk().await.unwrap()?).unwrap();
                continue;
            };
            let event = frame
                .strip_prefix("event: ")
                .and_then(|frame| frame.split_once("\ndata: "));
            let event =
                event.map(|(name, data)| (name.into(), serde_json::from_str(data).unwrap()));
            self.unread = rest.into();
            if event.is_some() {
                return event;
            }
        }
    }

    /// The data of the next event, which must have this name.
    pub async fn expect(&mut self, name: &str) -> Value {
        let (found, data) = self.next().await.unwrap();
        assert_eq!(found, name, "{data}");
        data
    }
}
