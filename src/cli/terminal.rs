//! Passing the terminal between `run` and its command, as a shell does with a job.

use std::fs::File;

use nix::{
    errno::Errno,
    sys::signal::{Signal, kill, killpg},
    unistd::{Pid, getpgrp, getpid, getsid, tcgetpgrp, tcsetpgrp},
};

use super::disposition::{while_default, while_ignored};

/// Who has yet to hear of a Ctrl-C.
#[derive(Debug, Clone, Copy)]
pub enum Interrupt {
    ThisProcess,
    /// Also the script and the pipeline that this process is part of.
    ThisGroup,
}

/// The controlling terminal.
pub struct Terminal(File);

impl Terminal {
    pub fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    /// Gives the terminal to the process group `to`, if `from` has it.
    pub fn pass(&self, from: Pid, to: Pid) -> bool {
        // A process outside the foreground is stopped for this, unless it ignores SIGTTOU.
        tcgetpgrp(&self.0) == Ok(from)
            && while_ignored(Signal::SIGTTOU, || tcsetpgrp(&self.0, to).is_ok())
    }

    /// Ends this process by SIGINT. A shell stops its script for Ctrl-C only if its child ends that
    /// way, and reports the status 130 all the same.
    pub fn interrupt(&self, whom: Interrupt) {
        let in_foreground = tcgetpgrp(&self.0) == Ok(getpgrp());
        let has_shell_above = getsid(None) != Ok(getpid());
        if in_foreground && has_shell_above {
            while_default(Signal::SIGINT, || match whom {
                Interrupt::ThisProcess => kill(getpid(), Signal::SIGINT).ok(),
                Interrupt::ThisGroup => killpg(getpgrp(), Signal::SIGINT).ok(),
            });
        }
    }

    /// Takes the terminal back if the group that has it no longer exists.
    pub fn take_if_abandoned(&self) {
        if let Ok(group) = tcgetpgrp(&self.0)
            && killpg(group, None) == Err(Errno::ESRCH)
        {
            self.pass(group, getpgrp());
        }
    }
}
