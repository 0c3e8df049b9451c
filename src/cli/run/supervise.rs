//! Watching a job and its lock until one of them ends.

use nix::sys::signal::Signal;

use super::{
    job::Job,
    schedule::{KILL_DELAY, Schedule},
};
use crate::{
    cli::{exit::Exit, signals::Signals},
    client::{Guard, Loss, Moment},
};

/// Returns the command's exit status, or the loss that it was stopped for. Either way, nothing
/// of its process tree is left.
pub async fn supervise(mut job: Job, guard: &Guard, signals: &mut Signals) -> Result<Exit, Loss> {
    let mut schedule = Schedule::of(guard);
    let outcome = loop {
        if let Some(loss) = guard.loss() {
            break Err(loss);
        }
        schedule = Schedule::of(guard);
        job.watchdog.set(schedule);
        let signal = tokio::select! {
            biased;
            _ = guard.renewed(guard.deadline()) => continue,
            signal = signals.next() => signal,
        };
        if signal != Signal::SIGCHLD {
            job.forward(signal);
        } else if let Some(exit) = job.follow(guard).await {
            break guard.loss().map_or(Ok(exit), Err);
        }
    };
    let kill_at = match outcome {
        Err(Loss::Unrenewed) => schedule.kill_at,
        _ => schedule.kill_at.min(Moment::now() + KILL_DELAY),
    };
    job.end(kill_at).await;
    outcome
}
