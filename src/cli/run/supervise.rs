//! Watching a job and its lock until one of them ends.

use std::{collections::BTreeSet, time::Duration};

use nix::{sys::signal::Signal, unistd::Pid};
use tokio::time::sleep;

use super::{
    hold::Hold,
    job::{Change, Job},
    schedule::KILL_DELAY,
};
use crate::{
    cli::{exit::Exit, output, signals::Signals},
    client::{Loss, Moment},
};

/// How often to look for what no signal reports: a new process group or session.
const WHILE_RUNNING: Duration = Duration::from_millis(100);
const WHILE_ENDING: Duration = Duration::from_millis(10);

pub struct Supervisor<'a> {
    pub job: Job,
    pub hold: &'a Hold,
    pub signals: &'a mut Signals,
    /// How long the rest of the tree may outlast the first process.
    pub grace: Duration,
}

impl Supervisor<'_> {
    /// Returns the command's exit status, or the loss that it was stopped for. Either way, no
    /// process that counts is left.
    pub async fn run(mut self) -> Result<Exit, Loss> {
        let outcome = self.wait_for_job().await;
        let survivors = match outcome {
            Ok(_) => self.job.kill().await,
            Err(Loss::Ended) => {
                let kill_at = self.job.schedule().kill_at.min(Moment::now() + KILL_DELAY);
                self.job.abort(kill_at).await
            }
            Err(Loss::Unrenewed | Loss::MaxHold) => {
                self.job.abort(self.hold.schedule().kill_at).await
            }
        };
        if !survivors.is_empty() {
            output::warn(&format!(
                "{} could not be ended, and will go on without the lock",
                name(&survivors)
            ));
        }
        outcome
    }

    async fn wait_for_job(&mut self) -> Result<Exit, Loss> {
        let exit = loop {
            if let Some(exit) = self.step(WHILE_RUNNING).await? {
                break exit;
            }
        };
        let late = self.wait_for_rest(self.grace).await?;
        if !late.is_empty() {
            output::warn(&format!(
                "ending {}, which outlasted the command by more than --grace ({}); \
                 raise that, or start a daemon with setsid",
                name(&late),
                output::brief(self.grace),
            ));
            self.job.terminate();
            self.wait_for_rest(KILL_DELAY).await?;
        }
        Ok(exit)
    }

    /// Returns the processes that are left after `time`, or none as soon as there are none.
    async fn wait_for_rest(&mut self, time: Duration) -> Result<BTreeSet<Pid>, Loss> {
        let deadline = Moment::now() + time;
        loop {
            self.job.forward_to_orphans();
            let remaining = self.job.remaining();
            if remaining.is_empty() || deadline.has_passed() {
                return Ok(remaining);
            }
            self.step(WHILE_ENDING).await?;
        }
    }

    /// Waits at most `timeout` for a renewal or a signal, and acts on it. Returns how to exit, if
    /// the first process has just ended.
    async fn step(&mut self, timeout: Duration) -> Result<Option<Exit>, Loss> {
        self.hold.check()?;
        self.job.set_schedule(self.hold.schedule());
        let signal = tokio::select! {
            biased;
            () = self.hold.changed() => None,
            signal = self.signals.next() => Some(signal),
            () = sleep(timeout) => None,
        };
        self.hold.check()?;
        self.job.follow_first();
        match signal {
            Some(Signal::SIGCHLD) => return self.reap().await,
            Some(signal) => self.job.forward(signal),
            None => {}
        }
        Ok(None)
    }

    async fn reap(&mut self) -> Result<Option<Exit>, Loss> {
        match self.job.reap() {
            Some(Change::Ended(exit)) => {
                // It may be the watchdog that ended it.
                self.hold.check()?;
                return Ok(Some(exit));
            }
            Some(Change::Stopped(cause)) if self.job.stop_too(cause).await => {
                self.hold.check()?;
                self.job.resume();
            }
            _ => {}
        }
        Ok(None)
    }
}

fn name(processes: &BTreeSet<Pid>) -> String {
    let ids: Vec<String> = processes.iter().take(5).map(Pid::to_string).collect();
    match processes.len() {
        1 => format!("process {}", ids[0]),
        ..=5 => format!("processes {}", ids.join(", ")),
        all => format!("processes {} and {} more", ids.join(", "), all - 5),
    }
}
