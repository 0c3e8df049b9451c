//! A node's copy of one partition's history, which it brings up to date before each answer.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::shelves;
use crate::{
    lock::{Ending, Fence, Key, Stamp},
    store::{HistoryPage, SHELVES},
};

#[derive(Default)]
pub struct Mirror {
    shelves: [VecDeque<Item>; SHELVES],
    /// A lease whose `min_hold` is forced ends twice, and counts only with the later end.
    by_key: BTreeMap<(Key, Fence), Arc<Ending>>,
}

struct Item {
    number: u64,
    stamp: Stamp,
    ending: Option<Arc<Ending>>,
}

impl Mirror {
    /// What to ask the store for. The last item comes again, to show that it is the same history.
    pub fn after(&self) -> [u64; SHELVES] {
        let before_last = |shelf: &VecDeque<Item>| shelf.back().map_or(0, |last| last.number - 1);
        self.shelves.each_ref().map(before_last)
    }

    /// Takes in a page of up to `limit` entries, and says whether there is more to fetch.
    pub fn take(&mut self, page: &HistoryPage, limit: usize, shelf_size: u32) -> bool {
        if !self.is_continued_by(page) {
            *self = Self::default();
            return true;
        }
        for (shelf, number, stored) in &page.entries {
            let shelf = &mut self.shelves[usize::from(*shelf)];
            if shelf.back().is_some_and(|last| last.number >= *number) {
                continue;
            }
            let ending = shelves::decode(stored).map(Arc::new);
            if let Some(ending) = &ending {
                let known = self.by_key.entry(index(ending)).or_insert(ending.clone());
                if known.ended_at < ending.ended_at {
                    *known = ending.clone();
                }
            }
            shelf.push_back(Item {
                number: *number,
                stamp: stored.stamp,
                ending,
            });
        }
        for (shelf, last) in self.shelves.iter_mut().zip(page.last) {
            while let Some(old) =
                shelf.pop_front_if(|item| item.number + u64::from(shelf_size) <= last)
            {
                if let Some(ending) = old
                    .ending
                    .filter(|old| self.by_key.get(&index(old)) == Some(old))
                {
                    self.by_key.remove(&index(&ending));
                }
            }
        }
        page.entries.len() == limit
    }

    /// The leases of `key`, the earliest first.
    pub fn of_key(&self, key: &Key) -> impl DoubleEndedIterator<Item = &Arc<Ending>> + use<'_> {
        let leases = self
            .by_key
            .range((key.clone(), Fence::ZERO)..=(key.clone(), Fence::LAST));
        leases.map(|(_, ending)| ending)
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<Ending>> {
        self.by_key.values()
    }

    /// After a loss the store may have fewer entries, or others under the same numbers.
    fn is_continued_by(&self, page: &HistoryPage) -> bool {
        let has_fewer = |(shelf, last): (&VecDeque<Item>, u64)| {
            shelf.back().is_some_and(|own| own.number > last)
        };
        let has_other = page.entries.iter().any(|(shelf, number, stored)| {
            let own = self.shelves[usize::from(*shelf)].back();
            own.is_some_and(|own| own.number == *number && own.stamp != stored.stamp)
        });
        !has_other && !self.shelves.iter().zip(page.last).any(has_fewer)
    }
}

fn index(ending: &Ending) -> (Key, Fence) {
    (ending.key.clone(), ending.fence)
}
