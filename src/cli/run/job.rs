//! The command, in a process group of its own.

use std::{
    io::{self, IsTerminal},
    os::unix::process::CommandExt,
    process::Command,
    time::Duration,
};

use nix::{
    sys::{
        signal::{SigHandler, Signal, kill, killpg},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{Pid, getpgrp, getpid},
};
use tokio::time::{Instant, sleep};

use super::{signals::with_handler, terminal::Terminal, watchdog::Watchdog};
use crate::{cli::options::status_for, client::Guard};

pub struct Job {
    pub watchdog: Watchdog,
    /// The command's process id, and so that of its group.
    group: Pid,
    terminal: Option<Terminal>,
}

impl Job {
    pub fn start(mut command: Command, mut watchdog: Watchdog, guard: &Guard) -> io::Result<Self> {
        // Orphans then come here, to be reaped. In a container nobody else may, and they would seem to live.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_child_subreaper(true).ok();
        watchdog.allow_until(guard.deadline(), guard.notice());

        // In a pipeline a pager may need the terminal, so there the command gets it only on asking.
        let terminal = Terminal::open();
        let interactive = io::stdin().is_terminal() && io::stdout().is_terminal();
        let handed = terminal.as_ref().filter(|_| interactive).and_then(Terminal::try_clone);
        let (own_group, enlist) = (getpgrp(), watchdog.enlister()?);
        let before_exec = move || {
            handed.iter().for_each(|terminal| _ = terminal.pass(own_group, getpid()));
            enlist()
        };
        #[expect(unsafe_code, reason = "the watchdog must know of the command before its first instruction")]
        // SAFETY: the closure makes only system calls that are safe after a fork, and allocates nothing.
        let started = unsafe { command.process_group(0).pre_exec(before_exec) }.spawn();
        match started {
            Ok(child) => Ok(Self { watchdog, group: Pid::from_raw(child.id().cast_signed()), terminal }),
            Err(error) => {
                terminal
                    .iter()
                    .filter(|_| interactive)
                    .for_each(|terminal| terminal.reclaim_from_the_dead(own_group));
                Err(error)
            }
        }
    }

    pub fn signal(&self, signal: Signal) {
        killpg(self.group, signal).ok();
        if matches!(signal, Signal::SIGTERM | Signal::SIGHUP | Signal::SIGINT | Signal::SIGQUIT) {
            // A stopped process would never see it.
            killpg(self.group, Signal::SIGCONT).ok();
        }
    }

    /// Takes in what has become of the command. Returns its exit status once it has one.
    pub async fn follow(&mut self, guard: &Guard) -> Option<u8> {
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED)) {
                Ok(WaitStatus::Exited(child, status)) if child == self.group => return Some(status as u8),
                Ok(WaitStatus::Signaled(child, signal, _)) if child == self.group => {
                    return Some(status_for(signal));
                }
                Ok(WaitStatus::Stopped(child, signal)) if child == self.group => {
                    self.suspend(signal, guard).await
                }
                Ok(WaitStatus::StillAlive) => return None,
                Ok(status) => self.watchdog.note_reaped(status),
                // The command was reaped, but ended by a signal that has no name.
                Err(_) => return Some(128),
            }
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
            let stopping = if had_terminal { Pid::from_raw(0) } else { getpid() };
            with_handler(Signal::SIGTSTP, SigHandler::SigDfl, |_| kill(stopping, Signal::SIGTSTP).ok());
            let has_terminal = (had_terminal || wants_terminal) && self.pass_terminal(getpgrp(), self.group);
            if wants_terminal && !has_terminal {
                // With no shell above, the stop has no effect, and the command would ask again at once.
                sleep(Duration::from_millis(20)).await;
            }
        }
        if guard.loss().is_none() {
            self.signal(Signal::SIGCONT);
        }
    }

    /// Ends whatever is left of the group: with SIGTERM now, and with SIGKILL at `kill_at`.
    pub async fn end(mut self, kill_at: Instant) {
        if self.lives() && Instant::now() < kill_at {
            self.watchdog.only_kill_at(kill_at);
            self.signal(Signal::SIGTERM);
            self.wait_until(kill_at).await;
        }
        if self.lives() {
            self.signal(Signal::SIGKILL);
            self.wait_until(Instant::now() + Duration::from_secs(1)).await;
        }
        self.pass_terminal(self.group, getpgrp());
    }

    async fn wait_until(&mut self, time: Instant) {
        while self.lives() && Instant::now() < time {
            sleep(Duration::from_millis(2)).await;
        }
    }

    fn lives(&mut self) -> bool {
        while let Ok(status) = waitpid(None, Some(WaitPidFlag::WNOHANG))
            && status != WaitStatus::StillAlive
        {
            self.watchdog.note_reaped(status);
        }
        killpg(self.group, None).is_ok()
    }

    fn pass_terminal(&self, from: Pid, to: Pid) -> bool {
        self.terminal.as_ref().is_some_and(|terminal| terminal.pass(from, to))
    }
}
