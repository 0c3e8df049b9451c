//! The clock of the embedded stores, which nobody can set.

use std::time::{Duration, Instant, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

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
    wall: StoreTime,
    uptime: Option<Uptime>,
}

/// The time since the machine booted, suspends included.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Uptime {
    boot_id: [u8; 16],
    micros: u64,
}

impl SteadyClock {
    pub fn new() -> Self {
        Self::starting_at(wall_clock())
    }

    /// Goes on from an earlier run. Only after a reboot does it believe the wall clock.
    pub fn resume(last: &Reading) -> Self {
        let downtime = last.age_in_this_boot();
        let downtime = downtime.unwrap_or_else(|| wall_clock().since(last.wall));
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
            wall: wall_clock(),
            uptime: uptime(),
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
        difference(self.steady, self.wall)
    }

    /// How long ago it was taken, unless that was before a reboot or on another machine.
    pub fn age_in_this_boot(&self) -> Option<Duration> {
        let (then, now) = (self.uptime?, uptime()?);
        let age = Duration::from_micros(now.micros.saturating_sub(then.micros));
        (then.boot_id == now.boot_id).then_some(age)
    }
}

fn difference(a: StoreTime, b: StoreTime) -> i64 {
    a.as_micros().wrapping_sub(b.as_micros()).cast_signed()
}

fn wall_clock() -> StoreTime {
    StoreTime::ZERO + UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(target_os = "linux")]
fn uptime() -> Option<Uptime> {
    static BOOT_ID: std::sync::LazyLock<Option<uuid::Uuid>> = std::sync::LazyLock::new(|| {
        let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        text.trim().parse().ok()
    });
    let since_boot = Duration::from(nix::time::ClockId::CLOCK_BOOTTIME.now().ok()?);
    Some(Uptime {
        boot_id: (*BOOT_ID)?.into_bytes(),
        micros: since_boot.as_micros() as u64,
    })
}

#[cfg(not(target_os = "linux"))]
fn uptime() -> Option<Uptime> {
    None
}
