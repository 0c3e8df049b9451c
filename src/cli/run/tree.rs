//! The process groups that a command has: its own, and those that programs like timeout(1) start.

use std::{collections::BTreeSet, fs};

use nix::{
    errno::Errno,
    sys::signal::{Signal, killpg},
    unistd::{Pid, getpgid, getsid},
};

pub struct Tree {
    groups: BTreeSet<Pid>,
    /// `run`, to which orphans come.
    parent: Pid,
    watchdog: Option<Pid>,
}

impl Tree {
    pub fn new(command: Pid, parent: Pid, watchdog: Option<Pid>) -> Self {
        Self {
            groups: [command].into(),
            parent,
            watchdog,
        }
    }

    /// Whether any of its processes is left. It finds new groups on the way, where there is a `/proc`.
    pub fn lives(&mut self) -> bool {
        let (session, parents_group) = (getsid(None), getpgid(Some(self.parent)));
        let mut unvisited: Vec<_> = self
            .groups
            .iter()
            .copied()
            .chain([self.parent])
            .flat_map(children)
            .collect();
        while let Some(process) = unvisited.pop() {
            // A session of its own is how a daemon says that it means to stay.
            if Some(process) != self.watchdog && getsid(Some(process)) == session {
                self.groups.extend(
                    getpgid(Some(process))
                        .ok()
                        .filter(|group| Ok(*group) != parents_group),
                );
                unvisited.extend(children(process));
            }
        }
        self.groups
            .retain(|group| killpg(*group, None) != Err(Errno::ESRCH));
        !self.groups.is_empty()
    }

    pub fn terminate(&mut self) {
        self.signal(Signal::SIGTERM);
        // A stopped process would never see it.
        self.signal(Signal::SIGCONT);
    }

    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
    }

    fn signal(&mut self, signal: Signal) {
        self.lives();
        self.groups
            .iter()
            .for_each(|group| _ = killpg(*group, signal));
    }
}

fn children(process: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{process}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let lists: String = threads
        .flat_map(|thread| fs::read_to_string(thread.path().join("children")))
        .collect();
    lists
        .split_whitespace()
        .flat_map(str::parse)
        .map(Pid::from_raw)
        .collect()
}
