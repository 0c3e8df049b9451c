//! Every process that descends from the command.
//!
//! `run` adopts their orphans, so each of them is below one of `run`'s children.

use std::collections::BTreeSet;

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::{Pid, getpid, getppid, getsid},
};

use super::proc;

/// Which descendants count.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    All,
    /// A session of its own is how a daemon says that it means to stay.
    WithoutDaemons,
}

pub struct Tree {
    run: Pid,
    run_group: Option<Pid>,
    /// The process group that the command starts in. The watchdog leads it.
    group: Pid,
    /// Children of `run` that are not the command's: the watchdog, and any from before an `exec`.
    strangers: BTreeSet<Pid>,
    /// Members seen so far. Once `run` is dead, nothing else leads to them.
    known: BTreeSet<Pid>,
}

impl Tree {
    pub fn new(run: Pid, group: Pid, strangers: BTreeSet<Pid>) -> Self {
        Self {
            run,
            run_group: proc::group_of(run),
            group,
            strangers,
            known: BTreeSet::new(),
        }
    }

    pub fn group(&self) -> Pid {
        self.group
    }

    pub fn strangers(&self) -> &BTreeSet<Pid> {
        &self.strangers
    }

    pub fn note(&mut self, member: Pid) {
        self.known.insert(member);
    }

    /// Notes new orphans, and forgets processes that are gone before their ids are used again.
    pub fn refresh(&mut self) {
        self.strangers.retain(|process| proc::exists(*process));
        self.known.retain(|process| proc::exists(*process));
        self.known.extend(self.roots());
    }

    /// The members that are children of `run`: the first process, and orphans.
    pub fn roots(&self) -> Vec<Pid> {
        let run_lives = [getpid(), getppid()].contains(&self.run);
        if !run_lives {
            return Vec::new();
        }
        let mut children = proc::children(self.run);
        // An orphan in `run`'s own group was left by a stranger.
        children.retain(|child| {
            !self.strangers.contains(child) && proc::group_of(*child) != self.run_group
        });
        children
    }

    pub fn members(&mut self, scope: Scope) -> BTreeSet<Pid> {
        self.refresh();
        if !proc::lists_children() {
            let in_group = proc::members_of_group(self.group).into_iter();
            self.known
                .extend(in_group.filter(|process| !self.strangers.contains(process)));
        }
        let mut unvisited = Vec::from_iter(self.known.iter().copied());
        while let Some(parent) = unvisited.pop() {
            let children = proc::children(parent).into_iter();
            unvisited.extend(children.filter(|child| self.known.insert(*child)));
        }
        let session = getsid(None);
        let is_daemon = |process: Pid| getsid(Some(process)).is_ok_and(|own| Ok(own) != session);
        let members = self.known.iter().copied();
        members
            .filter(|member| scope == Scope::All || !is_daemon(*member))
            .collect()
    }

    /// Sends SIGTERM, to whole groups so that it misses no child that is just being forked.
    pub fn terminate(&mut self, scope: Scope) {
        let members = self.members(scope).into_iter();
        let mut groups: BTreeSet<Pid> =
            members.filter_map(|member| self.group_of(member)).collect();
        groups.insert(self.group);
        for group in groups {
            signal_and_continue(group, Signal::SIGTERM);
        }
    }

    /// Sends SIGKILL. The watchdog's group comes last, since the caller may be the watchdog.
    pub fn kill(&mut self, scope: Scope) {
        let mut killed = BTreeSet::new();
        loop {
            let members = self.members(scope);
            if members.is_subset(&killed) {
                break;
            }
            for &member in members.difference(&killed) {
                match self.group_of(member) {
                    Some(group) if group != self.group => killpg(group, Signal::SIGKILL).ok(),
                    _ => kill(member, Signal::SIGKILL).ok(),
                };
            }
            killed.extend(members);
        }
        killpg(self.group, Signal::SIGKILL).ok();
    }

    /// The group of a member, unless it has joined `run`'s, which must not be signalled.
    fn group_of(&self, member: Pid) -> Option<Pid> {
        proc::group_of(member).filter(|group| Some(*group) != self.run_group)
    }
}

/// A stopped process would never act on the signal.
pub fn signal_and_continue(group: Pid, signal: Signal) {
    killpg(group, signal).ok();
    killpg(group, Signal::SIGCONT).ok();
}
