//! The clock that terms are counted on.
//!
//! A lease runs out at the service while this machine is suspended. `Instant` and tokio's timers
//! stop during a suspend, so a holder that went by them would wake up sure of a lock it has lost.

use std::{
    ops::{Add, Sub},
    time::Duration,
};

use serde::{Deserialize, Serialize};

/// The longest that a timer is trusted, and so how late a wait can end after a suspend.
pub const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// A point in time on a clock that is never set, and that goes on while the machine is suspended.
///
/// On Unix all processes of a machine share the clock, until it reboots. Arithmetic saturates.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(Duration);

impl Moment {
    /// Later than any other.
    pub const NEVER: Self = Self(Duration::MAX);

    /// The present.
    pub fn now() -> Self {
        Self(read_clock())
    }

    /// The time from now until then, or zero.
    pub fn remaining(self) -> Duration {
        self.0.saturating_sub(read_clock())
    }

    /// The time from then until now, or zero.
    pub fn elapsed(self) -> Duration {
        read_clock().saturating_sub(self.0)
    }

    /// Whether it has come.
    pub fn has_passed(self) -> bool {
        self <= Self::now()
    }

    /// Resolves when it comes. If that is during a suspend, then within 100 ms of waking.
    pub async fn passed(self) {
        while !self.has_passed() {
            tokio::time::sleep(self.remaining().min(LONGEST_SLEEP)).await;
        }
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration))
    }
}

#[cfg(unix)]
fn read_clock() -> Duration {
    use nix::time::ClockId;

    #[cfg(any(target_os = "linux", target_os = "android", target_os = "openbsd"))]
    const CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
    // On macOS this one counts a suspend, and `Instant` uses another.
    #[cfg(not(any(target_os = "linux", target_os = "android", target_os = "openbsd")))]
    const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;

    CLOCK.now().expect("the system has this clock").into()
}

/// On Windows, `Instant` does count a suspend.
#[cfg(not(unix))]
fn read_clock() -> Duration {
    use std::{sync::LazyLock, time::Instant};

    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}
