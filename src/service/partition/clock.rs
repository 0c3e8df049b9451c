//! A node's idea of the store's clock, kept on its own monotonic one. No wall clock is read.

use crate::lock::{NodeTime, StoreTime};

/// A disagreement of fewer microseconds than this is noise, not a step.
const TOLERANCE: i64 = 20_000;
/// Clocks drift apart by at most one part in this many.
const DRIFT: u64 = 2000;

/// Bounds on how many microseconds the store's clock is ahead of the node's.
#[derive(Debug, Clone, Copy, Default)]
pub struct StoreClock {
    low: i64,
    high: i64,
    measured: NodeTime,
}

impl StoreClock {
    /// The store showed `shown` at some moment between `sent` and `received`.
    pub fn sample(sent: NodeTime, received: NodeTime, shown: StoreTime) -> Self {
        let ahead_of = |local: NodeTime| shown.as_micros() as i64 - local.as_micros() as i64;
        // Each clock is read to a whole microsecond.
        Self {
            low: ahead_of(received) - 1,
            high: ahead_of(sent) + 1,
            measured: received,
        }
    }

    /// A time that the store's clock has reached when the node's shows `local`.
    pub fn at_least(&self, local: NodeTime) -> StoreTime {
        StoreTime::from_micros(local.as_micros()).shifted(self.aged(local).low)
    }

    /// When the store's clock will have reached `time`.
    pub fn local(&self, time: StoreTime) -> NodeTime {
        NodeTime::from_micros(time.shifted(-self.low).as_micros())
    }

    /// If `sample` shows that the store's clock has stepped: what to add to a moment on the old
    /// clock so that it falls no sooner on the new one.
    pub fn step_to(&self, sample: &Self) -> Option<i64> {
        let old = self.aged(sample.measured);
        let has_stepped = sample.low > old.high + TOLERANCE || sample.high < old.low - TOLERANCE;
        has_stepped.then_some(sample.high - old.low)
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

    fn aged(&self, local: NodeTime) -> Self {
        let drift = (local.since(self.measured).as_micros() as u64).div_ceil(DRIFT) as i64;
        Self {
            low: self.low - drift,
            high: self.high + drift,
            measured: local,
        }
    }
}
