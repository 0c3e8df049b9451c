//! The watchdog's own process.

use std::{
    io,
    process::ExitCode,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use nix::{
    sys::signal::SigSet,
    unistd::{Pid, getpid, getppid},
};

use super::order::Order;
use crate::{
    cli::run::{
        schedule::{KILL_DELAY, Schedule},
        tree::Tree,
    },
    client::{LONGEST_SLEEP, Moment},
};

/// Its name in a process list. `pkill latchd` must miss it.
pub const NAME: &str = "lock-watchdog";

pub fn main() -> ExitCode {
    // A signal to everything in a session or a service must leave it to do its work.
    SigSet::all().thread_block().ok();
    let run = getppid();
    let orders = read_orders();
    let mut tree: Option<Tree> = None;
    let mut schedule = Schedule::NEVER;
    while !schedule.kill_at.has_passed() {
        if schedule.terminate_at.has_passed() {
            schedule = Schedule::only_kill(schedule.kill_at);
            tree.iter_mut().for_each(Tree::terminate);
        }
        let next = schedule.terminate_at.min(schedule.kill_at);
        match orders.recv_timeout(next.remaining().min(LONGEST_SLEEP)) {
            Ok(Order::Watch(group)) => {
                tree = Some(Tree::new(Pid::from_raw(group), run, Some(getpid())))
            }
            Ok(Order::Follow(latest)) => schedule = latest,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                let kill_at = schedule.kill_at.min(Moment::now() + KILL_DELAY);
                tree.iter_mut().for_each(Tree::terminate);
                while tree.as_mut().is_some_and(Tree::lives) && !kill_at.has_passed() {
                    thread::sleep(Duration::from_millis(2));
                }
                break;
            }
        }
    }
    tree.iter_mut().for_each(Tree::kill);
    ExitCode::SUCCESS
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
