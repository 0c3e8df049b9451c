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
    sys::signal::SigSet,
    time::{ClockId, clock_gettime},
    unistd::{Pid, getpid, getppid},
};
use tokio::time::Instant;

use super::{
    schedule::{KILL_DELAY, Schedule},
    tree::Tree,
};
use crate::lock::{Micros, micros};

/// Its name in a process list. `pkill latchd` must miss it.
pub const NAME: &str = "lock-watchdog";

/// Both processes share it, and it goes on while the machine sleeps, as the lease's term does.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;
/// Timers do stop while the machine sleeps.
const LONGEST_NAP: Duration = Duration::from_millis(250);

/// A kind and two numbers.
type Order = [[u8; 8]; 3];
/// The command's process group.
const GROUP: u64 = 0;
/// When to send SIGTERM, and when SIGKILL.
const TIMES: u64 = 1;

/// `run`'s end. Dropping it dismisses the watchdog.
pub struct Watchdog {
    process: Option<Child>,
    orders: PipeWriter,
    times: [Micros; 2],
}

impl Watchdog {
    pub fn start() -> io::Result<Self> {
        let (reader, orders) = io::pipe()?;
        // This path holds even if the binary has been replaced on disk.
        let binary = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let mut command = Command::new(binary);
        command
            .arg0(NAME)
            .process_group(0)
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Ok(Self {
            process: Some(command.spawn()?),
            orders,
            times: [Micros::MAX; 2],
        })
    }

    /// What the command calls between fork and exec.
    pub fn enlister(&self) -> io::Result<impl Fn() -> io::Result<()> + use<>> {
        let orders = self.orders.try_clone()?;
        Ok(move || send(&orders, group_order(getpid())))
    }

    pub fn set(&mut self, schedule: Schedule) {
        let terminate_at = schedule.terminate_at.map_or(Micros::MAX, monotonic);
        self.set_times([terminate_at, monotonic(schedule.kill_at)]);
    }

    pub fn pid(&self) -> Option<Pid> {
        self.process
            .as_ref()
            .map(|process| Pid::from_raw(process.id().cast_signed()))
    }

    /// Once it has been reaped, its process id may be someone else's.
    pub fn forget_if_it_was(&mut self, reaped: Pid) -> bool {
        let was = self.pid() == Some(reaped);
        self.process.take_if(|_| was).is_some()
    }

    /// If someone has killed it, another takes over its orders.
    pub fn replace_if_it_was(&mut self, reaped: Pid, command: Pid) {
        if self.forget_if_it_was(reaped)
            && let Ok(successor) = Self::start()
        {
            let times = std::mem::replace(self, successor).times;
            self.set_times(times);
            send(&self.orders, group_order(command)).ok();
        }
    }

    fn set_times(&mut self, times: [Micros; 2]) {
        self.times = times;
        send(&self.orders, [TIMES, times[0], times[1]]).ok();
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

    let (parent, mut tree, mut orphaned) = (getppid(), None::<Tree>, false);
    let (mut term_at, mut kill_at) = (Micros::MAX, Micros::MAX);
    while now() < kill_at {
        if now() >= term_at {
            term_at = Micros::MAX;
            tree.iter_mut().for_each(Tree::terminate);
        }
        let next = Duration::from_micros(term_at.min(kill_at).saturating_sub(now()));
        match orders.recv_timeout(next.min(LONGEST_NAP)) {
            Ok([GROUP, id, _]) => {
                tree = Some(Tree::new(Pid::from_raw(id as i32), parent, Some(getpid())))
            }
            Ok([_, term, kill]) => (term_at, kill_at) = (term, kill),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) if !tree.as_mut().is_some_and(Tree::lives) => {
                break;
            }
            Err(RecvTimeoutError::Disconnected) if orphaned => {
                std::thread::sleep(Duration::from_millis(2))
            }
            Err(RecvTimeoutError::Disconnected) => {
                (orphaned, term_at, kill_at) = (true, 0, kill_at.min(now() + micros(KILL_DELAY)));
            }
        }
    }
    tree.iter_mut().for_each(Tree::kill);
    ExitCode::SUCCESS
}

fn group_order(command: Pid) -> [u64; 3] {
    [GROUP, command.as_raw().unsigned_abs().into(), 0]
}

fn send(mut orders: &PipeWriter, order: [u64; 3]) -> io::Result<()> {
    orders.write_all(order.map(u64::to_ne_bytes).as_flattened())
}

fn now() -> Micros {
    micros(
        clock_gettime(CLOCK)
            .expect("every system has this clock")
            .into(),
    )
}

fn monotonic(time: Instant) -> Micros {
    now() + micros(time - Instant::now())
}
