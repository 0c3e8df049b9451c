//! When a command is stopped if its lease is not renewed.
//!
//! The guard reports the loss one notice before the term ends, and `run` sends SIGTERM then. A third
//! of the notice later the watchdog does, if `run` has not. After another third, both send SIGKILL.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::client::{Guard, Moment};

/// The time between SIGTERM and SIGKILL when there is no term left to use.
pub const KILL_DELAY: Duration = Duration::from_millis(500);

/// When the watchdog acts.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    /// Never, once SIGTERM has been sent, so that the command gets only one.
    pub terminate_at: Moment,
    pub kill_at: Moment,
}

impl Schedule {
    pub const NEVER: Self = Self::only_kill(Moment::NEVER);

    pub fn of(guard: &Guard) -> Self {
        let third = guard.notice() / 3;
        let kill_at = guard.deadline() - third;
        Self {
            terminate_at: kill_at - third,
            kill_at,
        }
    }

    pub fn earliest(self, other: Self) -> Self {
        Self {
            terminate_at: self.terminate_at.min(other.terminate_at),
            kill_at: self.kill_at.min(other.kill_at),
        }
    }

    pub const fn only_kill(kill_at: Moment) -> Self {
        Self {
            terminate_at: Moment::NEVER,
            kill_at,
        }
    }
}
