//! Times, and the numbers that the store derives from them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Invalid;

/// A span in microseconds, or a moment as the span since a clock's zero.
pub type Micros = u64;

/// The version of a write. Stamps only rise, and stay close to the store's clock.
pub type Stamp = u64;

/// One millisecond.
pub const MILLISECOND: Micros = 1_000;
/// One second.
pub const SECOND: Micros = 1_000_000;

/// `duration` in microseconds, or the most that fits.
pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

/// How long a lease lasts: 100 ms to 30 days.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ttl(Micros);

impl Ttl {
    /// The term of a lease that asks for none.
    pub const DEFAULT: Self = Self(30 * SECOND);
    /// The longest term.
    pub const MAX: Self = Self(30 * 24 * 3600 * SECOND);

    /// The term in microseconds.
    pub const fn micros(self) -> Micros {
        self.0
    }
}

impl TryFrom<Duration> for Ttl {
    type Error = Invalid;

    fn try_from(duration: Duration) -> Result<Self, Invalid> {
        match micros(duration) {
            term if (100 * MILLISECOND..=Self::MAX.0).contains(&term) => Ok(Self(term)),
            _ => Err(Invalid("a ttl must be between 100ms and 30d".into())),
        }
    }
}

/// A number below 2^53 that is higher for every later grant of the same key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fence(u64);

impl Fence {
    /// The highest integer that JSON readers such as JavaScript keep exact.
    pub const MAX: u64 = (1 << 53) - 1;

    /// A fence cannot be chosen before its commit, as the key can be taken and freed in
    /// between. Until then it is an offset from the commit's stamp, far below any real stamp.
    pub(super) fn offset(nth_grant: u32) -> Self {
        Self(nth_grant.into())
    }

    /// Whether this is still an offset from a stamp to come.
    pub fn is_offset(self) -> bool {
        self.0 <= u32::MAX.into()
    }

    /// The real fence, once the commit has its stamp.
    pub fn settled(self, stamp: Stamp) -> Self {
        if self.is_offset() {
            Self(stamp.saturating_add(self.0))
        } else {
            self
        }
    }

    /// The fence as a number.
    pub fn get(self) -> u64 {
        self.0
    }
}

impl TryFrom<u64> for Fence {
    type Error = Invalid;

    fn try_from(number: u64) -> Result<Self, Invalid> {
        if number <= Self::MAX {
            Ok(Self(number))
        } else {
            Err(Invalid("a fence is below 2^53".into()))
        }
    }
}
