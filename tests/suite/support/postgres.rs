//! Real PostgreSQL processes. Each has the database `locks`, whose owner `app` is no superuser.

use std::{
    fs,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, Uid},
};
use tempfile::TempDir;
use tokio_postgres::{Client, Error, NoTls, SimpleQueryMessage};

use super::{FakeClock, Process, free_port, run, until};

pub const PASSWORD: &str = "hunter2";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
/// Killing a process loses nothing that it has written, so only a benchmark needs syncs.
const QUICK: &str = "fsync = off\nshared_buffers = 16MB\ndynamic_shared_memory_type = mmap";
const ACCESS: &str = "local all all trust\nhost all,replication postgres 127.0.0.1/32 trust\n";

pub struct Postgres {
    pub process: Process,
    pub port: u16,
    pub folder: TempDir,
    command: Command,
}

/// A server that has its files, and has not been started.
pub struct Prepared {
    pub folder: TempDir,
    pub command: Command,
}

/// `TEST_POSTGRES` names the folder of another version's programs.
pub fn program(name: &str) -> PathBuf {
    let debians = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    let newest = debians.map(|version| version.path().join("bin")).max();
    let folder = std::env::var_os("TEST_POSTGRES")
        .map(PathBuf::from)
        .or(newest);
    folder.unwrap_or_default().join(name)
}

/// A command that runs in `folder`, and not as root.
pub fn unprivileged(program: impl AsRef<Path>, folder: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    if Uid::effective().is_root() {
        chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder);
    command
}

impl Prepared {
    pub async fn new() -> Self {
        let prepared = Self::with_defaults(TempDir::new().unwrap()).await;
        prepared.configure(QUICK);
        prepared
    }

    pub async fn with_defaults(folder: TempDir) -> Self {
        let flags = "--no-sync --no-locale --encoding UTF8 --username postgres --auth trust";
        let prepared = Self::made_by(folder, "initdb", flags).await;
        prepared.admit("host all all 127.0.0.1/32 scram-sha-256");
        prepared
    }

    async fn made_by(folder: TempDir, maker: &str, flags: &str) -> Self {
        let mut maker = unprivileged(program(maker), folder.path());
        run(maker.args(["-D", "data"]).args(flags.split(' ')))
            .await
            .ok();
        let mut command = unprivileged(program("postgres"), folder.path());
        command.args(["-D", "data"]);
        Self { folder, command }
    }

    /// Adds lines to postgresql.conf.
    pub fn configure(&self, lines: &str) {
        let path = self.folder.path().join("data/postgresql.conf");
        fs::write(&path, fs::read_to_string(&path).unwrap() + lines + "\n").unwrap();
    }

    /// Sets the lines of pg_hba.conf for users other than `postgres`.
    pub fn admit(&self, lines: &str) {
        fs::write(
            self.folder.path().join("data/pg_hba.conf"),
            format!("{ACCESS}{lines}\n"),
        )
        .unwrap();
    }

    pub fn on_clock(mut self, clock: &FakeClock) -> Self {
        clock.install(&mut self.command);
        self
    }

    pub async fn start(self) -> Postgres {
        let postgres = self.launch().await;
        let session = postgres.connect("postgres").await.unwrap();
        let user = format!("CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'");
        for order in [&user, "CREATE DATABASE locks OWNER app"] {
            session.batch_execute(order).await.unwrap();
        }
        postgres
    }

    /// For a copy, which has the user and the database.
    pub async fn launch(self) -> Postgres {
        let (port, sockets) = (free_port(), self.folder.path().display());
        self.configure(&format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = '{sockets}'"
        ));
        let Self {
            folder,
            mut command,
        } = self;
        let mut postgres = Postgres {
            process: Process::spawn(&mut command),
            port,
            folder,
            command,
        };
        postgres.answers().await;
        postgres
    }
}

impl Postgres {
    pub async fn start() -> Self {
        Prepared::new().await.start().await
    }

    /// A base backup.
    pub async fn backup(&self) -> Prepared {
        self.copy("").await
    }

    /// It follows whatever listens on `port`.
    pub async fn replica_through(&self, port: u16) -> Self {
        let copy = self.copy(" --write-recovery-conf").await;
        let source = format!("primary_conninfo = 'host=127.0.0.1 port={port} user=postgres'\n");
        fs::write(copy.folder.path().join("data/postgresql.auto.conf"), source).unwrap();
        copy.launch().await
    }

    async fn copy(&self, more: &str) -> Prepared {
        let flags = format!(
            "-h 127.0.0.1 -p {} -U postgres --checkpoint fast --no-sync --no-manifest{more}",
            self.port
        );
        Prepared::made_by(TempDir::new().unwrap(), "pg_basebackup", &flags).await
    }

    pub async fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()").await, "t");
    }

    pub fn url(&self) -> String {
        Self::url_at(&[self.port])
    }

    pub fn url_at(ports: &[u16]) -> String {
        let hosts: Vec<_> = ports
            .iter()
            .map(|port| format!("127.0.0.1:{port}"))
            .collect();
        format!("postgres://app:{PASSWORD}@{}/locks", hosts.join(","))
    }

    /// A program such as `pg_dump`, as the superuser in `locks`.
    pub fn client(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        command.envs([
            ("PGHOST", "127.0.0.1"),
            ("PGUSER", "postgres"),
            ("PGDATABASE", "locks"),
        ]);
        command.env("PGPORT", self.port.to_string());
        command
    }

    /// Runs a script as the superuser, and returns the first value of its last row.
    pub async fn sql(&self, script: &str) -> String {
        let outcome = self.try_sql(script).await;
        outcome.unwrap_or_else(|error| panic!("{script}: {error:?}"))
    }

    pub async fn try_sql(&self, script: &str) -> Result<String, Error> {
        let messages = self.connect("locks").await?.simple_query(script).await?;
        let last = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        Ok(last.unwrap_or_default().into())
    }

    pub async fn connect(&self, database: &str) -> Result<Client, Error> {
        let login = format!(
            "host=127.0.0.1 port={} user=postgres dbname={database}",
            self.port
        );
        let (client, connection) = tokio_postgres::connect(&login, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// A transaction that holds vacuum back, until it is dropped.
    pub async fn hold_vacuum_back(&self) -> Result<Client, Error> {
        let session = self.connect("locks").await?;
        session
            .batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
            .await?;
        Ok(session)
    }

    /// The server and its children, each of which has a process group of its own.
    pub fn pids(&self) -> Vec<Pid> {
        let parent = self.process.pid();
        let listing = Command::new("ps")
            .args(["-o", "pid=", "--ppid", &parent.to_string()])
            .output();
        let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
        let children = listing
            .split_whitespace()
            .map(|pid| Pid::from_raw(pid.parse().unwrap()));
        [parent].into_iter().chain(children).collect()
    }

    /// To every process. The server is held meanwhile, so that it starts no other.
    pub fn signal(&mut self, signal: Signal) {
        if self.process.is_running() {
            self.process.signal(Signal::SIGSTOP);
            self.pids()
                .into_iter()
                .rev()
                .for_each(|pid| _ = kill(pid, signal));
        }
    }

    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.process.kill();
    }

    /// A fast shutdown, as `pg_ctl stop` does.
    pub async fn stop(&mut self) {
        self.process.signal(Signal::SIGINT);
        self.process.ended().await.ok();
    }

    /// Kills it if it still runs, and starts it again.
    pub async fn restart(&mut self) {
        self.kill();
        self.answers().await;
    }

    /// It refuses to start while a killed process has yet to go.
    async fn answers(&mut self) {
        until(async || {
            if !self.process.is_running() {
                self.process = Process::spawn(&mut self.command);
            }
            self.connect("postgres").await.is_ok()
        })
        .await;
    }
}

/// Killed outright, it would leave its shared memory behind.
impl Drop for Postgres {
    fn drop(&mut self) {
        self.signal(Signal::SIGCONT);
        if self.process.is_running() {
            self.process.signal(Signal::SIGQUIT);
        }
        // This blocks the test's clients and proxies too, so it must not take long.
        let deadline = Instant::now() + Duration::from_millis(500);
        while self.process.is_running() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.kill();
    }
}
