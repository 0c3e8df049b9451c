//! The clock of the embedded stores, which nobody can set.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::origin::{Origin, wall_clock};
use crate::lock::StoreTime;

/// Starts at the wall clock, and from then on moves only with the monotonic one.
#[derive(Clone, Copy)]
pub struct SteadyClock {
    origin: StoreTime,
    started: Instant,
}

/// The clocks at one moment: what a later run needs to go on from there. The log stores it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reading {
    steady: StoreTime,
    machine: Origin,
}

impl SteadyClock {
    pub fn new() -> Self {
        Self::starting_at(wall_clock())
    }

    /// Goes on from an earlier run. Only after a reboot does it believe the wall clock.
    pub fn resume(last: &Reading) -> Self {
        let downtime = last.age_in_this_boot();
        let downtime = downtime.unwrap_or_else(|| wall_clock().since(last.machine.wall));
        Self::starting_at(last.steady + downtime)
    }

    pub fn now(&self) -> StoreTime {
        self.origin + self.started.elapsed()
    }

    /// How many microseconds this clock is ahead of the wall clock.
    ///
    /// The time that it takes to read both is left out, so it is 0 until they really differ.
    pub fn ahead_of_wall(&self) -> i64 {
        let (before, wall, after) = (self.now(), wall_clock(), self.now());
        let micros = 0.clamp(difference(before, wall), difference(after, wall));
        micros / 1000 * 1000
    }

    pub fn reading(&self) -> Reading {
        // In this order, a pause between the three can only make a later run count less time.
        Reading {
            steady: self.now(),
            machine: Origin::now(),
        }
    }

    fn starting_at(origin: StoreTime) -> Self {
        Self {
            origin,
            started: Instant::now(),
        }
    }
}

impl Reading {
    /// How far the steady clock was ahead of the wall clock, in microseconds.
    pub fn ahead_of_wall(&self) -> i64 {
        difference(self.steady, self.machine.wall)
    }

    /// How long ago it was taken, unless that was before a reboot or on another machine.
    pub fn age_in_this_boot(&self) -> Option<Duration> {
        let now = Origin::now();
        let age = Duration::from_micros(now.micros_after(self.machine).max(0).cast_unsigned());
        now.is_same_boot(self.machine).then_some(age)
    }
}

fn difference(a: StoreTime, b: StoreTime) -> i64 {
    a.as_micros().wrapping_sub(b.as_micros()).cast_signed()
}
