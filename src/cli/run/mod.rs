//! `latchd run`: a command that never outlives its lock.

mod family;
mod job;
pub mod signals;
pub mod terminal;
pub mod watchdog;

use std::{
    ffi::OsString,
    io::{ErrorKind, IsTerminal},
    process::Command,
    time::Duration,
};

use nix::sys::signal::Signal;
use tokio::time::Instant;

use self::{job::Job, signals::Signals, watchdog::Watchdog};
use super::{
    Exit, exit,
    options::{ServiceOptions, TakeOptions, duration},
    output,
};
use crate::{
    api::Code,
    client::{Guard, Held, Loss},
    lock::Key,
};

/// The time between SIGTERM and SIGKILL when there is no term left to use.
const LAST_WORDS: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(
    override_usage = "latchd run [OPTIONS] <KEY>... -- <COMMAND>...\n       latchd run [OPTIONS] <KEY>... -c <SCRIPT>"
)]
#[command(
    after_help = "The command gets LATCHD_KEY, LATCHD_LEASE and LATCHD_FENCE. If renewals fail, it is ended before \
the lock is. What it leaves running is ended too, unless that has a session of its own (setsid).

Exit status: the command's, or 75 busy, 76 the lock was lost, 69 no node answered, 77 not allowed, 64 bad usage.

Examples:
  latchd run deploy -- ./deploy.sh             Wait for the lock, then deploy
  latchd run -w 30 a b -- ./transfer.sh        Hold two keys, waiting 30 s at most
  latchd run --limit 4 builds -- make          At most four at a time
  latchd run --min-hold 5m -E 0 report -c 'report | mail ops'    Cron on many hosts, run once"
)]
pub struct Run {
    #[command(flatten)]
    take: TakeOptions,
    /// How long the lock lasts without a renewal [default: 30s]
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    ttl: Option<Duration>,
    /// Run this with the shell, in place of a COMMAND
    #[arg(
        short = 'c',
        long = "command",
        conflicts_with = "command",
        value_name = "SCRIPT"
    )]
    script: Option<OsString>,
    /// The command and its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    service: ServiceOptions,
}

impl Run {
    pub fn json(&self) -> bool {
        self.service.json
    }

    pub async fn run(self) -> Result<(), Exit> {
        let (mut command, client) = (self.command()?, self.service.client()?);
        let mut signals = Signals::ending()?;
        let watchdog = Watchdog::start()?;
        let held = self
            .take
            .take(&client, self.ttl, None, &mut signals)
            .await
            .map_err(|exit| {
                // Under cron a busy lock is the usual case, and any output would be mailed.
                let quiet = exit.code == Some(Code::Locked)
                    && !self.json()
                    && !std::io::stderr().is_terminal();
                if quiet {
                    Exit::silent(exit.status)
                } else {
                    exit
                }
            })?;
        let guard = client.guard(held, self.ttl).await?;
        self.announce(&mut command, guard.held());

        signals.add_job_control()?;
        let outcome = match Job::start(command, watchdog, &guard) {
            Ok(job) => supervise(job, &guard, &mut signals).await,
            Err(error) => {
                // Nothing ran, so `--min-hold` has nothing to keep from running again.
                client
                    .release(&guard.held().keys, &guard.held().term.lease, true)
                    .await
                    .ok();
                guard.release().await.ok();
                let status = if error.kind() == ErrorKind::NotFound {
                    127
                } else {
                    126
                };
                return Err(Exit::new(
                    status,
                    format!("cannot run {:?}: {error}", self.command()?.get_program()),
                ));
            }
        };
        let lost =
            |loss: Loss, then| Exit::new(exit::LOST, format!("the lock was lost: {loss}; {then}"));
        let exit = outcome.map_err(|loss| {
            lost(
                loss,
                "the command was stopped, so check what it left undone",
            )
        })?;
        match guard.release().await {
            Err(error) if error.code() == Some(Code::NotHeld) => Err(lost(
                Loss::Ended,
                "the command's last moments were unprotected",
            )),
            Err(error) => {
                output::warn(&format!(
                    "the lock stays taken until its term ends, as {error}"
                ));
                Err(exit)
            }
            Ok(()) => Err(exit),
        }
    }

    fn command(&self) -> Result<Command, Exit> {
        // flock(1) needs no `--`, so `latchd run KEY bash -c …` is a likely slip. It would lock the key `bash`.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_program =
            |key: &&Key| std::env::split_paths(&path).any(|folder| folder.join(&***key).is_file());
        if let Some(key) = self.take.keys[1..]
            .iter()
            .find(is_program)
            .filter(|_| self.script.is_some())
        {
            return Err(Exit::usage(format!(
                "{key:?} is a program, but stands among the keys; put the command after `--`"
            )));
        }
        let shell = || {
            std::env::var_os("SHELL")
                .filter(|shell| !shell.is_empty())
                .unwrap_or("/bin/sh".into())
        };
        let words = self.script.clone().map_or_else(
            || self.command.clone(),
            |script| vec![shell(), "-c".into(), script],
        );
        let (program, arguments) = words
            .split_first()
            .ok_or_else(|| Exit::usage("put the command after `--`: latchd run KEY -- COMMAND"))?;
        let mut command = Command::new(program);
        command.args(arguments);
        Ok(command)
    }

    /// Several keys and fences go one to a line, as no key can hold a line end.
    fn announce(&self, command: &mut Command, held: &Held) {
        let keys: Vec<&str> = held.keys.iter().map(|key| &**key).collect();
        let fences: Vec<_> = held.fences.iter().flatten().map(u64::to_string).collect();
        command
            .env("LATCHD_KEY", keys.join("\n"))
            .env("LATCHD_FENCE", fences.join("\n"))
            .env("LATCHD_LEASE", &*held.term.lease);
        if self.json() {
            // Standard output is the command's. Standard error goes to logs, so the lease stays out.
            let mut grant = output::grant(held);
            grant.as_object_mut().map(|grant| grant.remove("lease"));
            output::to_stderr(grant);
        }
    }
}

/// Returns the command's exit status, or the loss that it was stopped for. Either way, nothing
/// of its process group is left.
async fn supervise(mut job: Job, guard: &Guard, signals: &mut Signals) -> Result<Exit, Loss> {
    let mut deadline = guard.deadline();
    let outcome = loop {
        tokio::select! {
            biased;
            renewal = guard.renewed(deadline) => match renewal {
                Ok(later) => {
                    deadline = later;
                    job.watchdog.allow_until(deadline, guard.notice());
                }
                Err(loss) => break Err(loss),
            },
            signal = signals.next() => match signal {
                Signal::SIGCHLD => if let Some(exit) = job.follow(guard).await {
                    break guard.loss().map_or(Ok(exit), Err);
                },
                signal => job.forward(signal),
            },
        }
    };
    let last_moment = watchdog::kill_time(deadline, guard.notice());
    let kill_at = if matches!(outcome, Err(Loss::Unrenewed)) {
        last_moment
    } else {
        last_moment.min(Instant::now() + LAST_WORDS)
    };
    job.end(kill_at).await;
    outcome
}
