//! The command's processes, as `run` starts, signals, reaps and ends them.

use std::{
    collections::BTreeSet,
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus},
    time::Duration,
};

use nix::{
    libc,
    sys::signal::{Signal, killpg},
    unistd::{Pid, getpid},
};
use tokio::time::sleep;

use super::{
    foreground::Foreground,
    proc,
    schedule::Schedule,
    tree::{Scope, Tree, signal_and_continue},
    watchdog::Watchdog,
};
use crate::{
    cli::{exit::Exit, signals::ENDING, terminal::Interrupt},
    client::Moment,
};

/// A process of another user, or one stuck in the kernel, can outlast SIGKILL.
const LONGEST_DEATH: Duration = Duration::from_secs(1);

pub struct Job {
    /// The process that `run` started, until it has ended.
    first: Option<Pid>,
    tree: Tree,
    scope: Scope,
    watchdog: Watchdog,
    foreground: Foreground,
    /// The last signal that asked the job to end, and the process groups that have had it.
    ending: Option<(Signal, BTreeSet<Pid>)>,
}

/// What has become of the first process.
pub enum Change {
    Stopped(Signal),
    Ended(Exit),
}

impl Job {
    /// The command joins the watchdog's process group. As the leader of a group it could not start
    /// a session, so setsid(1) would fork and return at once.
    pub fn start(
        command: &mut Command,
        mut watchdog: Watchdog,
        schedule: Schedule,
    ) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_child_subreaper(true).ok();

        watchdog.set(schedule);
        watchdog.revive()?;
        let mut tree = tree_beside(&watchdog, proc::children(getpid()));
        let enlist = watchdog.enlister(tree.strangers())?;
        let foreground = Foreground::new(tree.group());
        command.process_group(tree.group().as_raw());
        #[expect(
            unsafe_code,
            reason = "the watchdog must know of the command before its first instruction"
        )]
        // SAFETY: the closure makes only system calls that are safe after a fork, and allocates nothing.
        let child = unsafe { command.pre_exec(move || enlist(getpid())) }.spawn()?;
        let first = Pid::from_raw(child.id().cast_signed());
        tree.note(first);
        Ok(Self {
            first: Some(first),
            tree,
            scope: Scope::WithoutDaemons,
            watchdog,
            foreground,
            ending: None,
        })
    }

    pub fn schedule(&self) -> Schedule {
        self.watchdog.schedule()
    }

    pub fn set_schedule(&mut self, schedule: Schedule) {
        self.watchdog.set(schedule);
    }

    pub fn follow_first(&mut self) {
        if let Some(first) = self.first {
            self.foreground.follow(first);
        }
    }

    /// Sends `signal` to the process group of the first process.
    pub fn forward(&mut self, signal: Signal) {
        let group = self.first.map(|_| self.foreground.group());
        let asks_to_end = ENDING.contains(&signal);
        if asks_to_end {
            self.expect_end(signal, group);
        }
        match group {
            Some(group) if asks_to_end => signal_and_continue(group, signal),
            Some(group) => _ = killpg(group, signal),
            None => {}
        }
    }

    /// Passes the signal that asked for the end on to orphans in groups that have not had it. A
    /// process that still has its parent is left to that parent, so that nobody gets it twice.
    pub fn forward_to_orphans(&mut self) {
        let Some((signal, signalled)) = &mut self.ending else {
            return;
        };
        for group in self.tree.roots().into_iter().filter_map(proc::group_of) {
            if signalled.insert(group) {
                signal_and_continue(group, *signal);
            }
        }
    }

    /// Reaps the children that have ended, and replaces the watchdog if someone has killed it.
    pub fn reap(&mut self) -> Option<Change> {
        let change = self.reap_children();
        if !self.watchdog.lives() && self.watchdog.revive().is_ok() {
            self.brief_new_watchdog();
        }
        change
    }

    /// Stops `run` too. Returns whether to [`Self::resume`].
    pub async fn stop_too(&mut self, cause: Signal) -> bool {
        self.foreground.stop_too(cause).await
    }

    pub fn resume(&self) {
        killpg(self.foreground.group(), Signal::SIGCONT).ok();
    }

    /// The processes that are left, of those that count.
    pub fn remaining(&mut self) -> BTreeSet<Pid> {
        self.tree.members(self.scope)
    }

    pub fn terminate(&mut self) {
        self.tree.terminate(self.scope);
    }

    /// Returns the processes that survive it.
    pub async fn kill(mut self) -> BTreeSet<Pid> {
        self.tree.kill(self.scope);
        self.remaining_at(Moment::now() + LONGEST_DEATH).await
    }

    /// Ends every descendant: with SIGTERM now, and with SIGKILL at `kill_at`.
    pub async fn abort(mut self, kill_at: Moment) -> BTreeSet<Pid> {
        self.scope = Scope::All;
        if !kill_at.has_passed() {
            self.watchdog.set(Schedule::only_kill(kill_at));
            self.terminate();
            self.remaining_at(kill_at).await;
        }
        self.kill().await
    }

    /// Waits until no process is left, or until `deadline`.
    async fn remaining_at(&mut self, deadline: Moment) -> BTreeSet<Pid> {
        loop {
            self.reap_children();
            let remaining = self.remaining();
            if remaining.is_empty() || deadline.has_passed() {
                return remaining;
            }
            sleep(Duration::from_millis(2)).await;
        }
    }

    /// From now on daemons count too. `signalled` is the group that has had `signal` already.
    fn expect_end(&mut self, signal: Signal, signalled: Option<Pid>) {
        self.scope = Scope::All;
        self.ending = Some((signal, BTreeSet::from_iter(signalled)));
    }

    fn reap_children(&mut self) -> Option<Change> {
        let mut change = None;
        while let Some((child, status)) = next_change_in_a_child() {
            if Some(child) != self.first {
                self.watchdog.note_change(child, status);
            } else if let Some(cause) = status.stopped_signal() {
                change = Signal::try_from(cause).ok().map(Change::Stopped);
            } else {
                change = Some(Change::Ended(self.first_ended(status)));
            }
        }
        self.tree.refresh();
        change
    }

    fn first_ended(&mut self, status: ExitStatus) -> Exit {
        self.first = None;
        let had_terminal = self.foreground.take_back();
        let Some(signal) = status.signal() else {
            return Exit::silent(status.code().unwrap_or_default() as u8);
        };
        self.scope = Scope::All;
        let mut exit = Exit::silent(128 + signal as u8);
        if signal == Signal::SIGINT as i32 {
            let forwarded = matches!(self.ending, Some((Signal::SIGINT, _)));
            exit.interrupt = Some(if had_terminal && !forwarded {
                // Ctrl-C went to the command's group alone.
                self.expect_end(Signal::SIGINT, Some(self.foreground.group()));
                Interrupt::ThisGroup
            } else {
                Interrupt::ThisProcess
            });
        }
        exit
    }

    fn brief_new_watchdog(&mut self) {
        self.tree = tree_beside(&self.watchdog, self.tree.strangers().clone());
        if let Some(first) = self.first {
            self.tree.note(first);
        }
        if let Ok(enlist) = self.watchdog.enlister(self.tree.strangers()) {
            let mut roots = self.first.into_iter().chain(self.tree.roots());
            roots.try_for_each(enlist).ok();
        }
    }
}

fn tree_beside(watchdog: &Watchdog, strangers: impl IntoIterator<Item = Pid>) -> Tree {
    let strangers = strangers.into_iter().chain([watchdog.pid()]).collect();
    Tree::new(getpid(), watchdog.group(), strangers)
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
