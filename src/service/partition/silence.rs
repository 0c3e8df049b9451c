//! Which nodes have made no commit for so long that their waiters lose their places.
//!
//! Waiters need no refresh: a node's mark stands for all of them. A node finds out that it was silent
//! itself whenever another could have, so no waiter is overtaken without being told.

use crate::{
    lock::{NodeId, StoreTime},
    store::Mark,
    timing::DELEGATE_LIFE,
};

#[derive(Debug, Clone, Default)]
pub struct Silence {
    /// The other nodes that the last probe found silent.
    others: Vec<NodeId>,
    probed_at: StoreTime,
    /// When this node left its last mark.
    marked_at: StoreTime,
    /// When it last broke a silence of its own.
    broken_at: StoreTime,
}

impl Silence {
    /// Takes in the `marks` that the store had at `time`. Says whether another node has fallen silent.
    pub fn observe(&mut self, marks: &[Mark], time: StoreTime) -> bool {
        // A stamp is never below the time of its commit.
        let is_silent = |mark: &&Mark| StoreTime::from_micros(mark.stamp.0) + DELEGATE_LIFE <= time;
        let silent: Vec<_> = marks
            .iter()
            .filter(is_silent)
            .map(|mark| mark.node)
            .collect();
        let is_news = silent.iter().any(|node| !self.others.contains(node));
        (self.others, self.probed_at) = (silent, time);
        is_news
    }

    /// Notes that this node has left a mark at `time`. Says whether that broke a silence.
    pub fn mark(&mut self, time: StoreTime) -> bool {
        let was_silent = self.marked_at + DELEGATE_LIFE <= time;
        // The store's clock can have gone back.
        self.broken_at = if was_silent {
            time
        } else {
            self.broken_at.min(time)
        };
        self.marked_at = time;
        was_silent
    }

    /// The last moment, up to `now`, at which this node was silent.
    pub fn own(&self, now: StoreTime) -> StoreTime {
        if self.marked_at + DELEGATE_LIFE <= now {
            now
        } else {
            self.broken_at
        }
    }

    /// The moment of the last probe if that found `node` silent, or else zero.
    pub fn of(&self, node: NodeId) -> StoreTime {
        if self.others.contains(&node) {
            self.probed_at
        } else {
            StoreTime::ZERO
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};
    use crate::{lock::Stamp, store::Epoch};

    #[test]
    fn a_node_knows_of_any_silence_that_another_can_have_seen() {
        let (mut own, mut other) = (Silence::default(), Silence::default());
        own.mark(START);
        let marks = [Mark {
            node: NODE,
            stamp: Stamp(START.as_micros()),
            answered: Epoch(1),
        }];
        assert!(!other.observe(&marks, START + ms(1999)) && own.own(START + ms(1999)) == START);
        assert!(other.observe(&marks, START + ms(2000)) && own.mark(START + ms(2001)));
        assert!(own.own(START + ms(2500)) >= other.of(NODE));
        assert_eq!(other.of(NODE), START + ms(2000));
    }
}
