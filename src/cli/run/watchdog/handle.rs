//! The watchdog, as `run` sees it.

use std::{
    io::{self, PipeWriter},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use nix::unistd::{Pid, getpid};

use super::{order::Order, process::NAME};
use crate::cli::run::schedule::Schedule;

/// Dropping it ends the watchdog's process.
pub struct Watchdog {
    process: Option<Child>,
    orders: PipeWriter,
    schedule: Schedule,
}

impl Watchdog {
    pub fn start() -> io::Result<Self> {
        let (reader, orders) = io::pipe()?;
        // This path holds even if the binary has been replaced on disk.
        let binary = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let process = Command::new(binary)
            .arg0(NAME)
            .process_group(0)
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self {
            process: Some(process),
            orders,
            schedule: Schedule::NEVER,
        })
    }

    /// What the command calls between fork and exec, so that it never runs unwatched.
    pub fn enlister(&self) -> io::Result<impl Fn() -> io::Result<()> + use<>> {
        let orders = self.orders.try_clone()?;
        Ok(move || Order::Watch(getpid().as_raw()).send(&orders))
    }

    pub fn set(&mut self, schedule: Schedule) {
        if schedule != self.schedule {
            self.schedule = schedule;
            Order::Follow(schedule).send(&self.orders).ok();
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        let process = self.process.as_ref()?;
        Some(Pid::from_raw(process.id().cast_signed()))
    }

    /// Once it has been reaped, its process id may be someone else's.
    pub fn forget_if_it_was(&mut self, reaped: Pid) -> bool {
        let was = self.pid() == Some(reaped);
        self.process.take_if(|_| was).is_some()
    }

    /// If someone has killed it, another takes over its orders.
    pub fn replace_if_it_was(&mut self, reaped: Pid, command: Pid) {
        if self.forget_if_it_was(reaped)
            && let Ok(mut successor) = Self::start()
        {
            Order::Watch(command.as_raw()).send(&successor.orders).ok();
            successor.set(self.schedule);
            *self = successor;
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            process.kill().and_then(|()| process.wait()).ok();
        }
    }
}
