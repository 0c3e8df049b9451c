//! When a command is stopped if its lease is not renewed.
//!
//! The guard reports the loss one notice before the term ends, and `run` sends SIGTERM then. A third
//! of the notice later the watchdog does, if `run` has not. After another third, both send SIGKILL.

use std::time::Duration;

use tokio::time::Instant;

use crate::client::Guard;

/// The time between SIGTERM and SIGKILL when there is no term left to use.
pub const KILL_DELAY: Duration = Duration::from_millis(500);

/// When the watchdog acts.
#[derive(Clone, Copy, PartialEq)]
pub struct Schedule {
    /// `None` once SIGTERM has been sent, so that the command gets only one.
    pub terminate_at: Option<Instant>,
    pub kill_at: Instant,
}

impl Schedule {
    pub fn of(guard: &Guard) -> Self {
        let third = guard.notice() / 3;
        let kill_at = guard.deadline() - third;
        Self {
            terminate_at: Some(kill_at - third),
            kill_at,
        }
    }

    pub fn only_kill(kill_at: Instant) -> Self {
        Self {
            terminate_at: None,
            kill_at,
        }
    }
}
