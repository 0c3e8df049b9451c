//! The watchdog's own process.

use std::{
    collections::BTreeSet,
    io,
    process::ExitCode,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use nix::{
    sys::signal::SigSet,
    unistd::{Pid, getpgrp},
};

use super::order::Order;
use crate::{
    cli::run::{
        schedule::{KILL_DELAY, Schedule},
        tree::{Scope, Tree},
    },
    client::{LONGEST_SLEEP, Moment},
};

/// Its name in a process list. `pkill latchd` must miss it.
pub const NAME: &str = "lock-watchdog";

pub fn main() -> ExitCode {
    // A signal to everything in a session or a service must leave it to do its work.
    SigSet::all().thread_block().ok();
    let orders = read_orders();
    let mut strangers = BTreeSet::new();
    let mut schedule = Schedule::NEVER;
    loop {
        match orders.recv() {
            Ok(Order::Spare(process)) => _ = strangers.insert(Pid::from_raw(process)),
            Ok(Order::Follow(latest)) => schedule = latest,
            Ok(Order::Watch { run, process }) => {
                let mut tree = Tree::new(Pid::from_raw(run), getpgrp(), strangers);
                tree.note(Pid::from_raw(process));
                watch(&mut tree, schedule, &orders);
                tree.kill(Scope::All);
                return ExitCode::SUCCESS;
            }
            // `run` died before it started the command.
            Err(_) => return ExitCode::SUCCESS,
        }
    }
}

/// Returns when it is time for SIGKILL.
fn watch(tree: &mut Tree, mut schedule: Schedule, orders: &Receiver<Order>) {
    loop {
        tree.refresh();
        let next = schedule.terminate_at.min(schedule.kill_at);
        match orders.recv_timeout(next.remaining().min(LONGEST_SLEEP)) {
            Ok(Order::Follow(latest)) => schedule = latest,
            Ok(Order::Watch { process, .. }) => tree.note(Pid::from_raw(process)),
            Ok(Order::Spare(_)) => unreachable!("these orders come first"),
            Err(RecvTimeoutError::Timeout) if schedule.kill_at.has_passed() => return,
            Err(RecvTimeoutError::Timeout) if schedule.terminate_at.has_passed() => {
                schedule = Schedule::only_kill(schedule.kill_at);
                tree.terminate(Scope::All);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return outlive_run(tree, schedule),
        }
    }
}

fn outlive_run(tree: &mut Tree, schedule: Schedule) {
    let kill_at = schedule.kill_at.min(Moment::now() + KILL_DELAY);
    tree.terminate(Scope::All);
    while !tree.members(Scope::All).is_empty() && !kill_at.has_passed() {
        thread::sleep(Duration::from_millis(2));
    }
}

/// Through a channel, which unlike a pipe can be read with a timeout.
fn read_orders() -> Receiver<Order> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        while let Some(order) = Order::receive(io::stdin()) {
            sender.send(order).ok();
        }
    });
    receiver
}
