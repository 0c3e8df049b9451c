//! When a node's own clock began, in terms that another process can compare with its own.

use serde::{Deserialize, Serialize};

use crate::lock::StoreTime;

/// The machine's clocks at one moment.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Origin {
    /// The wall clock.
    pub wall: StoreTime,
    /// The clock that nobody can set, where the system has one.
    pub uptime: Option<Uptime>,
}

/// The time since the machine booted, suspends included.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Uptime {
    /// Differs for each boot of each machine.
    pub boot_id: [u8; 16],
    /// The time.
    pub micros: u64,
}

impl Origin {
    /// Reads the clocks.
    pub fn now() -> Self {
        Self {
            wall: wall_clock(),
            uptime: uptime(),
        }
    }

    /// Whether the two can be compared without trusting a wall clock.
    pub fn is_same_boot(self, other: Self) -> bool {
        self.uptime
            .zip(other.uptime)
            .is_some_and(|(own, other)| own.boot_id == other.boot_id)
    }

    /// How many microseconds this is after `earlier`.
    pub fn micros_after(self, earlier: Self) -> i64 {
        let (later, earlier) = match self.uptime.zip(earlier.uptime) {
            Some((own, other)) if self.is_same_boot(earlier) => (own.micros, other.micros),
            _ => (self.wall.as_micros(), earlier.wall.as_micros()),
        };
        later.wrapping_sub(earlier).cast_signed()
    }
}

pub(super) fn wall_clock() -> StoreTime {
    StoreTime::ZERO + std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(target_os = "linux")]
fn uptime() -> Option<Uptime> {
    static BOOT_ID: std::sync::LazyLock<Option<uuid::Uuid>> = std::sync::LazyLock::new(|| {
        let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        text.trim().parse().ok()
    });
    let since_boot = std::time::Duration::from(nix::time::ClockId::CLOCK_BOOTTIME.now().ok()?);
    Some(Uptime {
        boot_id: (*BOOT_ID)?.into_bytes(),
        micros: since_boot.as_micros() as u64,
    })
}

#[cfg(not(target_os = "linux"))]
fn uptime() -> Option<Uptime> {
    None
}
