//! The command, in a process group of its own.

use std::{
    io::{self, IsTerminal},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus},
    time::Duration,
};

use nix::{
    libc,
    sys::signal::{Signal, kill, killpg},
    unistd::{Pid, getpgrp, getpid},
};
use tokio::time::sleep;

use super::{schedule::Schedule, tree::Tree, watchdog::Watchdog};
use crate::{
    cli::{
        disposition::while_default,
        exit::Exit,
        terminal::{Interrupt, Terminal},
    },
    client::{Guard, Moment},
};

pub struct Job {
    pub watchdog: Watchdog,
    /// The command's process id, and so that of its group.
    group: Pid,
    terminal: Option<Terminal>,
    /// A SIGINT has been forwarded to it.
    interrupted: bool,
}

impl Job {
    pub fn start(command: &mut Command, mut watchdog: Watchdog, guard: &Guard) -> io::Result<Self> {
        // Orphans then come here, to be reaped. In a container nobody else may, and they would seem to live.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_child_subreaper(true).ok();
        watchdog.set(Schedule::of(guard));

        // In a pipeline a pager may need the terminal, so there the command gets it only on asking.
        let terminal = Terminal::open();
        let interactive = io::stdin().is_terminal() && io::stdout().is_terminal();
        let handed = terminal
            .as_ref()
            .filter(|_| interactive)
            .and_then(Terminal::try_clone);
        let (own_group, enlist) = (getpgrp(), watchdog.enlister()?);
        let before_exec = move || {
            handed
                .iter()
                .for_each(|terminal| _ = terminal.pass(own_group, getpid()));
            enlist()
        };
        #[expect(
            unsafe_code,
            reason = "the watchdog must know of the command before its first instruction"
        )]
        // SAFETY: the closure makes only system calls that are safe after a fork, and allocates nothing.
        let started = unsafe { command.process_group(0).pre_exec(before_exec) }.spawn();
        match started {
            Ok(child) => Ok(Self {
                watchdog,
                group: Pid::from_raw(child.id().cast_signed()),
                terminal,
                interrupted: false,
            }),
            Err(error) => {
                terminal
                    .iter()
                    .filter(|_| interactive)
                    .for_each(|terminal| terminal.take_if_abandoned());
                Err(error)
            }
        }
    }

    pub fn forward(&mut self, signal: Signal) {
        self.interrupted |= signal == Signal::SIGINT;
        killpg(self.group, signal).ok();
        if matches!(
            signal,
            Signal::SIGTERM | Signal::SIGHUP | Signal::SIGINT | Signal::SIGQUIT
        ) {
            // A stopped process would never see it.
            killpg(self.group, Signal::SIGCONT).ok();
        }
    }

    /// Takes in what has become of the command. Returns how to exit, once it has ended.
    pub async fn follow(&mut self, guard: &Guard) -> Option<Exit> {
        while let Some((child, status)) = next_change_in_a_child() {
            match status
                .stopped_signal()
                .and_then(|signal| Signal::try_from(signal).ok())
            {
                Some(signal) if child == self.group => self.suspend(signal, guard).await,
                Some(_) => {}
                None if child == self.group => return Some(self.exit_for(status)),
                None if guard.loss().is_none() => {
                    self.watchdog.replace_if_it_was(child, self.group)
                }
                None => _ = self.watchdog.forget_if_it_was(child),
            }
        }
        None
    }

    fn exit_for(&self, status: ExitStatus) -> Exit {
        // If Ctrl-C went to the command alone, the script that started this process has yet to hear of it.
        let interrupt = (status.signal() == Some(Signal::SIGINT as i32)).then(|| {
            let had_terminal = self.pass_terminal(self.group, getpgrp());
            if had_terminal && !self.interrupted {
                Interrupt::ThisGroup
            } else {
                Interrupt::ThisProcess
            }
        });
        let status = status
            .code()
            .unwrap_or_else(|| 128 + status.signal().unwrap_or_default());
        Exit {
            interrupt,
            ..Exit::silent(status as u8)
        }
    }

    /// Stops along with the command, so that the shell sees Ctrl-Z, and goes on with it after `fg`.
    async fn suspend(&self, signal: Signal, guard: &Guard) {
        let wants_terminal = matches!(signal, Signal::SIGTTIN | Signal::SIGTTOU);
        if !(wants_terminal && self.pass_terminal(getpgrp(), self.group)) {
            let had_terminal = self.pass_terminal(self.group, getpgrp());
            if signal == Signal::SIGSTOP && !had_terminal {
                return;
            }
            // The terminal would have stopped the whole pipeline that this process is part of.
            let stopping = if had_terminal {
                Pid::from_raw(0)
            } else {
                getpid()
            };
            while_default(Signal::SIGTSTP, || kill(stopping, Signal::SIGTSTP).ok());
            let has_terminal =
                (had_terminal || wants_terminal) && self.pass_terminal(getpgrp(), self.group);
            if wants_terminal && !has_terminal {
                // With no shell above, the stop has no effect, and the command would ask again at once.
                sleep(Duration::from_millis(20)).await;
            }
        }
        if guard.loss().is_none() {
            killpg(self.group, Signal::SIGCONT).ok();
        }
    }

    /// Ends whatever is left of the command: with SIGTERM now, and with SIGKILL at `kill_at`.
    pub async fn end(mut self, kill_at: Moment) {
        let mut tree = Tree::new(self.group, getpid(), self.watchdog.pid());
        if self.lives(&mut tree) && !kill_at.has_passed() {
            self.watchdog.set(Schedule::only_kill(kill_at));
            tree.terminate();
            while self.lives(&mut tree) && !kill_at.has_passed() {
                sleep(Duration::from_millis(2)).await;
            }
        }
        // A process of another user, or one stuck in the kernel, cannot be waited for without end.
        let give_up = Moment::now() + Duration::from_secs(1);
        while self.lives(&mut tree) && !give_up.has_passed() {
            tree.kill();
            sleep(Duration::from_millis(2)).await;
        }
        self.pass_terminal(self.group, getpgrp());
    }

    fn lives(&mut self, tree: &mut Tree) -> bool {
        while let Some((child, status)) = next_change_in_a_child() {
            if status.stopped_signal().is_none() {
                self.watchdog.forget_if_it_was(child);
            }
        }
        tree.lives()
    }

    fn pass_terminal(&self, from: Pid, to: Pid) -> bool {
        self.terminal
            .as_ref()
            .is_some_and(|terminal| terminal.pass(from, to))
    }
}

/// nix's `waitpid` reaps a child that a real-time signal has ended, and then loses its id.
#[expect(
    unsafe_code,
    reason = "the standard library cannot wait for any child, or for a stop"
)]
fn next_change_in_a_child() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let child = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::WUNTRACED) };
    (child > 0).then(|| (Pid::from_raw(child), ExitStatus::from_raw(status)))
}
