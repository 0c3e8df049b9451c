//! Making the command the terminal's foreground job, although the shell knows only of `run`.

use std::{
    io::{IsTerminal, stdin, stdout},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::{Pid, getpgrp, getpid},
};
use tokio::time::sleep;

use super::proc;
use crate::cli::{disposition::while_default, terminal::Terminal};

/// Takes the terminal back when dropped.
pub struct Foreground {
    terminal: Option<Terminal>,
    /// The process group that the command's first process started in, and the one that it is in now.
    first_group: Pid,
    group: Pid,
    /// The command was given the terminal, and may have passed it on.
    lent: bool,
}

impl Foreground {
    /// In a pipeline a pager may need the terminal, so there the command gets it only on asking.
    pub fn new(group: Pid) -> Self {
        let mut foreground = Self {
            terminal: Terminal::open(),
            first_group: group,
            group,
            lent: false,
        };
        if stdin().is_terminal() && stdout().is_terminal() {
            foreground.give();
        }
        foreground
    }

    pub fn group(&self) -> Pid {
        self.group
    }

    /// Keeps up with a first process that moves to a group of its own, as timeout(1) does.
    pub fn follow(&mut self, first: Pid) {
        let Some(group) = proc::group_of(first) else {
            return;
        };
        if group == self.group || group == getpgrp() {
            return;
        }
        if self.pass(self.group, group) {
            // It may have been stopped for reading the terminal too early.
            killpg(group, Signal::SIGCONT).ok();
        } else {
            // In another session it cannot have the terminal, so Ctrl-C has to come here.
            self.take_back();
        }
        self.group = group;
    }

    /// Returns whether the command had the terminal.
    pub fn take_back(&mut self) -> bool {
        let taken = self.pass(self.group, getpgrp()) || self.pass(self.first_group, getpgrp());
        self.lent &= !taken;
        taken
    }

    /// Stops along with the command, so that the shell sees Ctrl-Z. Returns whether the command
    /// should go on, as after `fg`.
    pub async fn stop_too(&mut self, cause: Signal) -> bool {
        let wants_terminal = matches!(cause, Signal::SIGTTIN | Signal::SIGTTOU);
        if wants_terminal && self.give() {
            return true;
        }
        let had_terminal = self.take_back();
        if cause == Signal::SIGSTOP && !had_terminal {
            // Whoever stopped it means to continue it.
            return false;
        }
        while_default(Signal::SIGTSTP, || {
            if had_terminal {
                // Ctrl-Z would have stopped the whole pipeline that this process is part of.
                killpg(getpgrp(), Signal::SIGTSTP).ok()
            } else {
                kill(getpid(), Signal::SIGTSTP).ok()
            }
        });
        let has_terminal = (had_terminal || wants_terminal) && self.give();
        if wants_terminal && !has_terminal {
            // With no shell above, the stop has no effect, and the command would ask again at once.
            sleep(Duration::from_millis(20)).await;
        }
        true
    }

    fn give(&mut self) -> bool {
        let given = self.pass(getpgrp(), self.group);
        self.lent |= given;
        given
    }

    fn pass(&self, from: Pid, to: Pid) -> bool {
        let terminal = self.terminal.as_ref();
        terminal.is_some_and(|terminal| terminal.pass(from, to))
    }
}

impl Drop for Foreground {
    fn drop(&mut self) {
        self.take_back();
        if self.lent
            && let Some(terminal) = &self.terminal
        {
            terminal.take_if_abandoned();
        }
    }
}
