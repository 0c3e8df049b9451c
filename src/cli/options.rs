//! The options that several commands share.

use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::Signal,
    unistd::{User, gethostname, getpid, getuid},
};

use super::{Exit, exit, output, run::signals::Signals};
use crate::{
    api::Span,
    client::{Client, Config, Held, Options},
    lock::{Key, Lease, Mode, Owner},
};

/// How to reach the service.
#[derive(clap::Args)]
#[command(next_help_heading = "Service")]
pub struct ServiceOptions {
    /// The service. Give several nodes, separated by commas, for failover
    #[arg(
        long,
        env = "LATCHD_URL",
        hide_env_values = true,
        default_value = "http://127.0.0.1:7340"
    )]
    url: String,
    /// A bearer token. Prefer the variable, since other users can see a command line
    #[arg(
        long,
        env = "LATCHD_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true,
        value_name = "SECRET"
    )]
    token: Option<String>,
    /// Trust this PEM certificate authority for https://, and not the system's
    #[arg(long, env = "LATCHD_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl ServiceOptions {
    pub fn client(&self) -> Result<Client, Exit> {
        let read = |path: &PathBuf| {
            std::fs::read(path)
                .map_err(|error| Exit::usage(format!("cannot read {}: {error}", path.display())))
        };
        let ca_pem = self.ca.as_ref().map(read).transpose()?;
        Ok(Client::with_config(Config {
            urls: self.url.clone(),
            token: self.token.clone(),
            ca_pem,
        })?)
    }
}

/// What to take, and how long to wait for it.
#[derive(clap::Args)]
pub struct TakeOptions {
    /// The keys. Several are taken together or not at all
    #[arg(required = true, value_name = "KEY")]
    pub keys: Vec<Key>,
    /// Fail at once if the lock is busy
    #[arg(short, long, visible_aliases = ["nb", "nonblocking"], conflicts_with = "wait")]
    nonblock: bool,
    /// Fail if the lock is still busy after this long [default: wait for ever]
    #[arg(short, long, visible_alias = "timeout", value_parser = duration, value_name = "DURATION")]
    wait: Option<Duration>,
    /// Share the lock with other shared holders
    #[arg(short, long, overrides_with = "exclusive")]
    shared: bool,
    /// Hold the lock alone, which is the default
    #[arg(
        short = 'x',
        short_alias = 'e',
        long,
        overrides_with = "shared",
        conflicts_with = "limit"
    )]
    exclusive: bool,
    /// Exit with this status if the lock is busy
    #[arg(short = 'E', long, default_value_t = exit::BUSY, value_name = "STATUS")]
    conflict_exit_code: u8,
    /// Make it a semaphore with at most this many holders
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Who or why, for others to read [default: user@host:pid]
    #[arg(long, value_name = "TEXT")]
    owner: Option<Owner>,
    /// Keep the lock taken this long after the grant, even if released sooner. Implies -n, unless -w is given
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    min_hold: Option<Duration>,
    /// Go ahead without the lock if the service cannot reach its store
    #[arg(long)]
    fail_open: bool,
}

impl TakeOptions {
    /// Waits for the lock, or for a signal to give up on it.
    pub async fn take(
        &self,
        client: &Client,
        ttl: Option<Duration>,
        lease: Option<Lease>,
        signals: &mut Signals,
    ) -> Result<Held, Exit> {
        let options = Options {
            ttl,
            lease,
            wait: self
                .wait
                .or((self.nonblock || self.min_hold.is_some()).then_some(Duration::ZERO)),
            owner: self.owner.clone().or_else(default_owner),
            mode: self.shared.then_some(Mode::Shared),
            limit: self.limit,
            min_hold: self.min_hold,
            fail_open: self.fail_open,
        };
        let mut progress = Progress {
            since: Instant::now(),
            shown: false,
        };
        let acquiring = client.acquire(
            self.keys.iter().map(|key| &**key),
            options,
            |key, holders| {
                progress.show(&format!("{key:?}, {}", output::who(holders)));
            },
        );
        let held = tokio::select! {
            outcome = acquiring => outcome.map_err(Exit::from),
            signal = signals.next() => Err(Exit { interrupt: (signal == Signal::SIGINT).then(getpid), ..Exit::silent(128 + signal as u8) }),
        };
        drop(progress);
        let held = held.map_err(|exit| {
            if exit.status == exit::BUSY {
                Exit {
                    status: self.conflict_exit_code,
                    ..exit
                }
            } else {
                exit
            }
        })?;
        if held.term.degraded {
            output::warn(
                "the service cannot reach its store; going ahead without the lock, as --fail-open asks",
            );
        }
        Ok(held)
    }
}

/// One line on the terminal that says what the wait is for. It is wiped when dropped.
struct Progress {
    since: Instant,
    shown: bool,
}

impl Progress {
    fn show(&mut self, obstacle: &str) {
        if std::io::stderr().is_terminal() {
            self.shown = true;
            let waited = output::brief(Duration::from_secs(self.since.elapsed().as_secs()));
            // With line wrap off, so that a long owner cannot leave old lines behind.
            write!(
                std::io::stderr(),
                "\r\x1b[K\x1b[?7llatchd: waiting {waited} for {obstacle}\x1b[?7h"
            )
            .ok();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            write!(std::io::stderr(), "\r\x1b[K").ok();
        }
    }
}

/// On the command line a bare number is seconds, as it is for flock(1).
pub fn duration(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds)
            .map_err(|_| "that many seconds is out of range".into()),
        Err(_) => text
            .parse()
            .map(|Span(duration)| duration)
            .map_err(|error| format!("{error}")),
    }
}

/// Parsed after clap is done, since its error would repeat a mistyped secret.
pub fn lease(text: &str) -> Result<Lease, Exit> {
    text.trim()
        .parse()
        .map_err(|error| Exit::usage(format!("--lease: {error}")))
}

fn default_owner() -> Option<Owner> {
    let user = User::from_uid(getuid())
        .ok()
        .flatten()
        .map_or_else(|| getuid().to_string(), |user| user.name);
    format!(
        "{user}@{}:{}",
        gethostname().unwrap_or_default().display(),
        std::process::id()
    )
    .parse()
    .ok()
}
