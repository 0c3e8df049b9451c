//! A node's idea of the store's clock, kept on its own monotonic one. No wall clock is read.

use crate::lock::{MILLISECOND, Micros};

/// A smaller disagreement than this is noise, not a step.
const TOLERANCE: i64 = 20 * MILLISECOND as i64;
/// Clocks drift apart by at most one part in this many: the most that NTP slews.
const DRIFT: Micros = 2000;

/// Bounds on how far the store's clock is ahead of the node's.
#[derive(Debug, Clone, Copy, Default)]
pub struct StoreClock {
    low: i64,
    high: i64,
    /// When they were measured, on the node's clock.
    measured: Micros,
}

impl StoreClock {
    /// The store showed `store_time` at some moment between `sent` and `received`.
    pub fn sample(sent: Micros, received: Micros, store_time: Micros) -> Self {
        let ahead_of = |local: Micros| store_time as i64 - local as i64;
        // Each clock is read to a whole microsecond.
        Self {
            low: ahead_of(received) - 1,
            high: ahead_of(sent) + 1,
            measured: received,
        }
    }

    /// A time that the store's clock has reached when the node's shows `local`.
    pub fn at_least(&self, local: Micros) -> Micros {
        local.saturating_add_signed(self.aged(local).low)
    }

    /// When, on the node's clock, the store's will have reached `store_time`.
    pub fn local(&self, store_time: Micros) -> Micros {
        store_time.saturating_add_signed(-self.low)
    }

    /// If `sample` shows that the store's clock has stepped: what to add to a moment on the old
    /// clock so that it falls no sooner on the new one.
    pub fn step_to(&self, sample: &Self) -> Option<i64> {
        let old = self.aged(sample.measured);
        (sample.low > old.high + TOLERANCE || sample.high < old.low - TOLERANCE)
            .then_some(sample.high - old.low)
    }

    /// Narrows the bounds. One slow reply thus cannot widen them, and hide a step.
    pub fn refine(&mut self, sample: Self) {
        let old = self.aged(sample.measured);
        let (low, high) = (old.low.max(sample.low), old.high.min(sample.high));
        *self = if low <= high {
            Self {
                low,
                high,
                ..sample
            }
        } else {
            sample
        };
    }

    fn aged(&self, local: Micros) -> Self {
        let drift = local.saturating_sub(self.measured).div_ceil(DRIFT) as i64;
        Self {
            low: self.low - drift,
            high: self.high + drift,
            measured: local,
        }
    }
}
