//! Moments on the two clocks, and the numbers that the store derives from its own.

use std::{
    ops::{Add, Sub},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::names::Invalid;
use crate::timing::CLOCK_LAG;

fn micros(span: Duration) -> u64 {
    span.as_micros().try_into().unwrap_or(u64::MAX)
}

/// A moment in whole microseconds. Its arithmetic saturates.
macro_rules! moment {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(u64);

        impl $name {
            /// Before every other moment.
            pub const ZERO: Self = Self(0);
            /// After every other moment.
            pub const NEVER: Self = Self(u64::MAX);

            /// The moment this many microseconds after the clock's zero.
            pub const fn from_micros(micros: u64) -> Self {
                Self(micros)
            }

            /// The microseconds since the clock's zero.
            pub const fn as_micros(self) -> u64 {
                self.0
            }

            /// The time from `earlier` to this moment, or zero if that is no earlier.
            pub fn since(self, earlier: Self) -> Duration {
                Duration::from_micros(self.0.saturating_sub(earlier.0))
            }

            /// The first moment from this one on that is a multiple of `period`.
            pub fn rounded_up(self, period: Duration) -> Self {
                self.0.checked_next_multiple_of(micros(period)).map_or(Self::NEVER, Self)
            }
        }

        impl Add<Duration> for $name {
            type Output = Self;

            fn add(self, span: Duration) -> Self {
                Self(self.0.saturating_add(micros(span)))
            }
        }

        impl Sub<Duration> for $name {
            type Output = Self;

            fn sub(self, span: Duration) -> Self {
                Self(self.0.saturating_sub(micros(span)))
            }
        }
    };
}

moment!(
    /// A moment on one node's monotonic clock. It means nothing to any other node.
    NodeTime
);
moment!(
    /// A moment on the store's clock, which judges every term. Its zero is the Unix epoch.
    StoreTime
);

impl StoreTime {
    /// Whether this end of something that lasts `life` is still to come at `now`. One that is more
    /// than a whole life away was set before the clock went back, and does not count.
    pub(super) fn is_to_come(self, now: Self, life: Duration) -> bool {
        now < self && self < now + life + CLOCK_LAG
    }

    /// This moment, moved by `micros` either way.
    pub fn shifted(self, micros: i64) -> Self {
        Self(self.0.saturating_add_signed(micros))
    }
}

/// The version of a write. Stamps only rise, and stay close to the store's clock.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Stamp(pub u64);

impl Stamp {
    /// Below every real stamp.
    pub const ZERO: Self = Self(0);
    /// Above every real stamp.
    pub const MAX: Self = Self(u64::MAX);
}

/// How long a lease lasts: 100 ms to 30 days.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ttl(u64);

impl Ttl {
    /// The term of a lease that asks for none.
    pub const DEFAULT: Self = Self::from_millis(30_000);
    /// The longest term.
    pub const MAX: Self = Self::from_millis(30 * 24 * 3_600_000);
    const MIN: Self = Self::from_millis(100);

    const fn from_millis(millis: u64) -> Self {
        Self(1000 * millis)
    }

    /// Its length.
    pub const fn duration(self) -> Duration {
        Duration::from_micros(self.0)
    }
}

impl TryFrom<Duration> for Ttl {
    type Error = Invalid;

    fn try_from(duration: Duration) -> Result<Self, Invalid> {
        let ttl = Self(micros(duration));
        if (Self::MIN..=Self::MAX).contains(&ttl) {
            Ok(ttl)
        } else {
            Err(Invalid("a ttl must be between 100ms and 30d".into()))
        }
    }
}

/// A number below 2^53 that is higher for every later grant of the same key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fence(u64);

impl Fence {
    /// The highest integer that JSON readers such as JavaScript keep exact.
    pub const MAX: u64 = (1 << 53) - 1;

    /// Below every real fence.
    pub const ZERO: Self = Self(0);
    /// No real fence is higher.
    pub const LAST: Self = Self(Self::MAX);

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
            Self(stamp.0.saturating_add(self.0))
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
