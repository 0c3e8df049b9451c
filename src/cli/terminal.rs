//! Passing the terminal between `run` and its command, as a shell does with a job.

use std::fs::File;

use nix::{
    sys::signal::{SigHandler, Signal, kill, killpg},
    unistd::{Pid, getpgrp, getpid, getsid, tcgetpgrp, tcsetpgrp},
};

use super::signals::with_handler;

/// The controlling terminal.
pub struct Terminal(File);

impl Terminal {
    pub fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    pub fn try_clone(&self) -> Option<Self> {
        self.0.try_clone().ok().map(Self)
    }

    /// Gives the terminal to the process group `to`, if `from` has it. It allocates nothing, so a
    /// child can call it between fork and exec.
    pub fn pass(&self, from: Pid, to: Pid) -> bool {
        // A process outside the foreground is stopped for this, unless it ignores SIGTTOU.
        tcgetpgrp(&self.0) == Ok(from)
            && with_handler(Signal::SIGTTOU, SigHandler::SigIgn, |_| {
                tcsetpgrp(&self.0, to).is_ok()
            })
    }

    /// Ends this process by SIGINT, along with `target`. A shell stops its script for Ctrl-C only if
    /// its child ends that way; it sees the status 130 all the same.
    pub fn interrupt(&self, target: Pid) {
        if tcgetpgrp(&self.0) == Ok(getpgrp()) && getsid(None) != Ok(getpid()) {
            with_handler(Signal::SIGINT, SigHandler::SigDfl, |_| {
                kill(target, Signal::SIGINT).ok()
            });
        }
    }

    /// Takes the terminal for `own` from a group that no longer exists.
    pub fn reclaim_from_the_dead(&self, own: Pid) {
        if let Some(dead) = tcgetpgrp(&self.0)
            .ok()
            .filter(|group| killpg(*group, None).is_err())
        {
            self.pass(dead, own);
        }
    }
}
