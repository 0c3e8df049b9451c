//! Whether the store's wall clock is running fast.
//!
//! Pulls then come too late to keep the nodes together. One that joins, or that reads the time long
//! after another's pull, is ahead of the time at which a term began.

use std::time::Duration;

use crate::{
    lock::NodeTime,
    timing::{SILENCE, SLEW_MARGIN},
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Slew {
    /// The most microseconds that it was ahead of this node's clock, and when.
    baseline: Option<(i64, NodeTime)>,
    /// By then every node in touch has pulled, and the others have followed.
    settled_at: NodeTime,
    margin: Duration,
}

impl Slew {
    /// Takes in how far ahead it has been found to be, in microseconds.
    pub fn read(&mut self, at_least: i64, at_most: i64, now: NodeTime) {
        let (was, then) = *self.baseline.get_or_insert((at_most, now));
        // A healthy clock drifts by far less than a thousandth.
        let expected = was + now.since(then).as_millis() as i64;
        if at_least > expected {
            self.settled_at = now + SILENCE;
        }
        if at_least > expected || at_most < expected {
            self.baseline = Some((at_most, now));
        }
        self.margin = if now < self.settled_at {
            SLEW_MARGIN
        } else {
            Duration::ZERO
        };
    }

    /// How much further this node's time has to stay behind.
    pub fn margin(&self) -> Duration {
        self.margin
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};

    #[test]
    fn there_is_a_margin_during_a_slew_and_none_for_a_drift() {
        let mut slew = Slew::default();
        let mut margin = |millis, ahead: i64| {
            slew.read(ahead - 2000, ahead + 1000, at(millis));
            slew.margin()
        };
        assert_eq!([margin(0, 0), margin(60_000, 6000)], [Duration::ZERO; 2]);
        assert_eq!(
            [margin(60_100, 14_000), margin(63_000, 14_000)],
            [SLEW_MARGIN; 2]
        );
        assert_eq!(margin(63_100, 14_000), Duration::ZERO);
    }
}
