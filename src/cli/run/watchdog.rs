//! A second process that ends the command if `run` cannot: because it was killed, or is stopped.
//!
//! It reads orders from a pipe. The command sends its own process id before it starts, so there
//! is no moment at which it runs unwatched. The end of the pipe means that `run` is dead.

use std::{
    io::{self, PipeWriter, Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitCode, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use nix::{
    sys::{
        signal::{SigSet, Signal, killpg},
        wait::WaitStatus,
    },
    time::{ClockId, clock_gettime},
    unistd::{Pid, getpid},
};
use tokio::time::Instant;

use super::LAST_WORDS;
use crate::lock::{Micros, micros};

/// Its name in a process list. `pkill latchd` must miss it.
pub const NAME: &str = "lock-watchdog";

/// A kind and two numbers. Times are on the system's monotonic clock, which both processes share.
type Order = [[u8; 8]; 3];
/// The command's process group.
const GROUP: u64 = 0;
/// When to send SIGTERM, and when SIGKILL.
const TIMES: u64 = 1;

/// `run`'s end. Dropping it dismisses the watchdog.
pub struct Watchdog {
    process: Option<Child>,
    orders: PipeWriter,
}

/// When the command is killed if its term, which ends at `deadline`, is not renewed.
pub fn kill_time(deadline: Instant, notice: Duration) -> Instant {
    deadline - notice / 3
}

impl Watchdog {
    pub fn start() -> io::Result<Self> {
        let (reader, orders) = io::pipe()?;
        // This path holds even if the binary has been replaced on disk.
        let binary =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = Command::new(binary);
        command.arg0(NAME).process_group(0).stdin(reader).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { process: Some(command.spawn()?), orders })
    }

    /// What the command calls between fork and exec.
    pub fn enlister(&self) -> io::Result<impl Fn() -> io::Result<()> + use<>> {
        let orders = self.orders.try_clone()?;
        Ok(move || send(&orders, [GROUP, getpid().as_raw().unsigned_abs().into(), 0]))
    }

    /// Its SIGTERM comes later than `run`'s own would, so the command gets only one.
    pub fn allow_until(&mut self, deadline: Instant, notice: Duration) {
        send(
            &self.orders,
            [TIMES, monotonic(deadline - notice * 2 / 3), monotonic(kill_time(deadline, notice))],
        )
        .ok();
    }

    pub fn only_kill_at(&mut self, time: Instant) {
        send(&self.orders, [TIMES, Micros::MAX, monotonic(time)]).ok();
    }

    /// Once it has been reaped, its process id may be someone else's.
    pub fn note_reaped(&mut self, status: WaitStatus) {
        if let WaitStatus::Exited(reaped, _) | WaitStatus::Signaled(reaped, ..) = status {
            self.process.take_if(|process| process.id().cast_signed() == reaped.as_raw());
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            process.kill().and_then(|()| process.wait()).ok();
        }
    }
}

/// The watchdog's process.
pub fn main() -> ExitCode {
    // A signal to everything in a session or a service must leave it to do its work.
    SigSet::all().thread_block().ok();
    let (sender, orders) = mpsc::channel();
    std::thread::spawn(move || {
        let mut order = Order::default();
        while io::stdin().read_exact(order.as_flattened_mut()).is_ok()
            && sender.send(order.map(u64::from_ne_bytes)).is_ok()
        {}
    });

    let (mut group, mut term_at, mut kill_at) = (None, Micros::MAX, Micros::MAX);
    let signal =
        |group: Option<Pid>, signal: Option<Signal>| group.is_some_and(|group| killpg(group, signal).is_ok());
    let mut orphaned = false;
    while now() < kill_at {
        if now() >= term_at {
            term_at = Micros::MAX;
            signal(group, Some(Signal::SIGTERM));
            signal(group, Some(Signal::SIGCONT));
        }
        match orders.recv_timeout(Duration::from_micros(term_at.min(kill_at).saturating_sub(now()))) {
            Ok([GROUP, id, _]) => group = Some(Pid::from_raw(id as i32)),
            Ok([_, term, kill]) => (term_at, kill_at) = (term, kill),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) if !signal(group, None) => return ExitCode::SUCCESS,
            Err(RecvTimeoutError::Disconnected) if orphaned => std::thread::sleep(Duration::from_millis(2)),
            Err(RecvTimeoutError::Disconnected) => {
                (orphaned, term_at, kill_at) = (true, 0, kill_at.min(now() + micros(LAST_WORDS)));
            }
        }
    }
    signal(group, Some(Signal::SIGKILL));
    ExitCode::SUCCESS
}

fn send(mut orders: &PipeWriter, order: [u64; 3]) -> io::Result<()> {
    orders.write_all(order.map(u64::to_ne_bytes).as_flattened())
}

fn now() -> Micros {
    micros(clock_gettime(ClockId::CLOCK_MONOTONIC).expect("every system has this clock").into())
}

fn monotonic(time: Instant) -> Micros {
    now() + micros(time - Instant::now())
}
