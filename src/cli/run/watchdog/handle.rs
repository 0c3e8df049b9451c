//! The watchdog, as `run` sees it.

use std::{
    collections::BTreeSet,
    io::{self, PipeWriter},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitStatus, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, getpid},
};

use super::{order::Order, process::NAME};
use crate::cli::run::schedule::Schedule;

/// Dropping it ends the watchdog's process.
pub struct Watchdog {
    process: Child,
    /// Once it has been reaped, its process id may be someone else's.
    reaped: bool,
    group: Pid,
    orders: PipeWriter,
    schedule: Schedule,
}

impl Watchdog {
    /// Starts it in a new process group.
    pub fn start() -> io::Result<Self> {
        Self::start_in(None)
    }

    fn start_in(group: Option<Pid>) -> io::Result<Self> {
        let (reader, orders) = io::pipe()?;
        // This path holds even if the binary has been replaced on disk.
        let binary = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let process = Command::new(binary)
            .arg0(NAME)
            .process_group(group.map_or(0, Pid::as_raw))
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self {
            group: group.unwrap_or(Pid::from_raw(process.id().cast_signed())),
            process,
            reaped: false,
            orders,
            schedule: Schedule::NEVER,
        })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    pub fn group(&self) -> Pid {
        self.group
    }

    pub fn lives(&mut self) -> bool {
        !self.reaped && matches!(self.process.try_wait(), Ok(None))
    }

    /// If it is dead, starts another with the same schedule: in the same group, if that still exists.
    pub fn revive(&mut self) -> io::Result<()> {
        if !self.lives() {
            let mut successor = Self::start_in(Some(self.group)).or_else(|_| Self::start())?;
            successor.set(self.schedule);
            *self = successor;
        }
        Ok(())
    }

    /// Returns a function that puts a process under watch. The command calls it between fork and
    /// exec, so that it never runs unwatched.
    pub fn enlister(
        &self,
        strangers: &BTreeSet<Pid>,
    ) -> io::Result<impl Fn(Pid) -> io::Result<()> + use<>> {
        for stranger in strangers {
            Order::Spare(stranger.as_raw()).send(&self.orders)?;
        }
        let orders = self.orders.try_clone()?;
        let run = getpid().as_raw();
        Ok(move |process: Pid| {
            let process = process.as_raw();
            Order::Watch { run, process }.send(&orders)
        })
    }

    pub fn schedule(&self) -> Schedule {
        self.schedule
    }

    pub fn set(&mut self, schedule: Schedule) {
        if schedule != self.schedule {
            self.schedule = schedule;
            Order::Follow(schedule).send(&self.orders).ok();
        }
    }

    /// Takes in what `waitpid` has said of some child of `run`.
    pub fn note_change(&mut self, child: Pid, status: ExitStatus) {
        if self.reaped || child != self.pid() {
            return;
        }
        if status.stopped_signal().is_some() {
            // It cannot block a SIGSTOP that is meant for the command's group.
            kill(child, Signal::SIGCONT).ok();
        } else {
            self.reaped = true;
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if self.lives() {
            self.process.kill().and_then(|()| self.process.wait()).ok();
        }
    }
}
