//! When a batch may take on bulk work: large requests, and the backlog of looks.
//!
//! Small requests go in a batch of their own, so that they are answered first. But once such a batch
//! has landed, it is the turn of the work that it passed, with whatever else there is by then.

use std::time::Duration;

use super::{
    agenda::Source,
    batch::{BATCH_SIZE, Batch, Bulk},
    cache::Cache,
    inbox::Inbox,
};
use crate::{lock::NodeTime, service::lane::Lane};

/// They take turns too.
const SOURCES: [Source; 3] = [
    Source::Inbox(Lane::LargeUpkeep),
    Source::Inbox(Lane::Large),
    Source::Backlog,
];
/// Two batches of plain sets, so that the node and the store can work at once.
const MOST_IN_FLIGHT: usize = 3 * BATCH_SIZE / 2;
/// Where one takes longer than this, a small request must not queue behind two.
const SLOW: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Turns {
    /// The position in [`SOURCES`] from which to look for work.
    next: usize,
    is_due: bool,
    /// The size of the batches in flight that have bulk work.
    in_flight: usize,
    /// The last of them that landed was [`SLOW`].
    is_slow: bool,
    /// How many batches in flight have passed it.
    passing: usize,
}

impl Turns {
    /// Where `batch` may take bulk work from, now that it has all the rest.
    pub fn take(&mut self, batch: &mut Batch, inbox: &Inbox, cache: &Cache) -> Option<Source> {
        let has_work = |position: &usize| match SOURCES[*position] {
            Source::Inbox(lane) => inbox.has_ready(lane),
            _ => cache.has_backlog(),
        };
        let mut positions = (0..SOURCES.len()).map(|step| (self.next + step) % SOURCES.len());
        let position = positions.find(has_work)?;
        let is_alone = batch.drafts.is_empty() && self.passing == 0;
        let most = if self.is_slow { 1 } else { MOST_IN_FLIGHT };
        if self.in_flight >= most || !(self.is_due || is_alone) {
            batch.bulk = Bulk::Passed;
            return None;
        }
        (self.next, self.is_due, batch.bulk) = (position + 1, false, Bulk::Taken);
        Some(SOURCES[position])
    }

    /// For when all that is in flight is waited out, so that a set can have its keys.
    pub fn make_due(&mut self) {
        self.is_due = true;
    }

    pub fn launch(&mut self, batch: &Batch) {
        match batch.bulk {
            Bulk::None => {}
            Bulk::Passed => self.passing += 1,
            Bulk::Taken => self.in_flight += batch.size(),
        }
    }

    pub fn land(&mut self, batch: &Batch, now: NodeTime) {
        match batch.bulk {
            Bulk::None => {}
            Bulk::Passed => (self.passing, self.is_due) = (self.passing - 1, true),
            Bulk::Taken => {
                self.in_flight -= batch.size();
                self.is_slow = batch.sent + SLOW < now;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};
    use crate::lock::{Draft, Record};

    #[test]
    fn bulk_work_is_passed_once_and_then_has_its_turn() {
        let (mut turns, inbox, mut cache) = (Turns::default(), Inbox::default(), Cache::default());
        cache.review(key("old"), None);
        let [mut first, mut second] = ["a", "b"].map(|name| {
            let mut batch = Batch::default();
            batch.add(
                Draft::new(key(name), Record::default(), NODE, START),
                None,
                false,
                false,
            );
            batch
        });
        assert_eq!(turns.take(&mut first, &inbox, &cache), None);
        turns.launch(&first);
        assert_eq!(turns.take(&mut Batch::default(), &inbox, &cache), None);
        turns.land(&first, first.sent);
        assert_eq!(
            turns.take(&mut second, &inbox, &cache),
            Some(Source::Backlog)
        );
    }
}
