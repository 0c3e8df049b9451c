//! The traces that a node has left and seen in its store, by which it can tell if writes were lost.
//!
//! One highest stamp is not enough, as another node's write can raise the store's above it again.
//! So the store also keeps each node's *mark*, the stamp of its last commit.

use crate::{lock::Stamp, store::Receipt};

#[derive(Debug, Clone, Default)]
pub struct Trail {
    seen: Stamp,
    mark: Stamp,
    /// A mark up to this one may be from before an earlier loss, and so vouches for nothing.
    void_until: Stamp,
}

impl Trail {
    /// The highest stamp seen, in any epoch.
    pub fn seen(&self) -> Stamp {
        self.seen
    }

    /// This node's mark in the store, or zero while it is not on the roll.
    pub fn mark(&self) -> Stamp {
        self.mark
    }

    pub fn has_mark(&self) -> bool {
        self.mark != Stamp::ZERO
    }

    pub fn see(&mut self, stamp: Stamp) {
        self.seen = self.seen.max(stamp);
    }

    pub fn leave_mark(&mut self, mark: Stamp) {
        self.mark = self.mark.max(mark);
    }

    pub fn forget_mark(&mut self) {
        self.mark = Stamp::ZERO;
    }

    /// Receipts can come out of order, but none that follows this node's last write may lack it.
    pub fn is_shown_by(&self, receipt: &Receipt) -> bool {
        let may_be_earlier = receipt.header.last_stamp < self.mark && receipt.mark != Stamp::ZERO;
        receipt.mark >= self.mark || may_be_earlier
    }

    /// Notes the mark of a commit whose receipt is otherwise not believed.
    pub fn set_aside(&mut self, receipt: &Receipt) {
        let Some(mark) = receipt.new_mark().filter(|_| self.has_mark()) else {
            return;
        };
        if self.is_shown_by(receipt) {
            self.leave_mark(mark);
        } else {
            // The store lost one write in flight and took the next, whose mark now hides that.
            (self.mark, self.void_until) = (Stamp::MAX, Stamp::MAX);
        }
    }

    /// The stamp up to which a store that shows `mark` has all of this node's writes.
    pub fn intact_until(&self, mark: Stamp) -> Stamp {
        if mark >= self.mark || mark > self.void_until {
            mark
        } else {
            Stamp::ZERO
        }
    }

    /// Starts afresh after a loss.
    pub fn restart(&mut self) {
        (self.mark, self.void_until) = (Stamp::ZERO, self.seen);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The receipt of a write with `stamp`, which found `mark`.
    fn receipt(mark: u64, stamp: u64) -> Receipt {
        let mut receipt = Receipt {
            mark: Stamp(mark),
            stamp: Some(Stamp(stamp)),
            ..Receipt::default()
        };
        receipt.header.last_stamp = Stamp(stamp);
        receipt
    }

    #[test]
    fn a_write_that_hides_a_lost_one_vouches_for_nothing() {
        let mut trail = Trail::default();
        trail.leave_mark(Stamp(20));
        assert!(trail.is_shown_by(&receipt(5, 10)) && trail.is_shown_by(&receipt(20, 30)));
        assert!(!trail.is_shown_by(&receipt(10, 30)));
        trail.set_aside(&receipt(10, 30));
        assert_eq!(trail.intact_until(Stamp(30)), Stamp::ZERO);
    }

    #[test]
    fn a_mark_from_before_an_earlier_loss_vouches_for_nothing() {
        let mut trail = Trail::default();
        trail.see(Stamp(20));
        trail.restart();
        trail.leave_mark(Stamp(40));
        assert_eq!(
            [15, 30].map(|mark| trail.intact_until(Stamp(mark))),
            [Stamp::ZERO, Stamp(30)]
        );
    }
}
