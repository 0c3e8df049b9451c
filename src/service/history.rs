//! Answers questions about the leases that have ended.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tokio::{
    sync::{Mutex, MutexGuard},
    time::timeout,
};

use super::{answer::Refusal, events::Topic, mirror::Mirror, partitions::Partitions, shelves};
use crate::{
    lock::{Ending, Key, NodeTime, StoreTime},
    timing::PATIENCE,
};

/// So many entries take the store about a millisecond.
const FETCH: usize = 1000;
/// About what it takes to search one entry.
const ENTRY_TIME: Duration = Duration::from_nanos(20);
/// A 410 is not held up for longer than this to say how the lease ended.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(500);

/// One mirror for each partition, and when it last began to catch up.
pub struct History(Vec<Mutex<(Mirror, NodeTime)>>);

/// Which ended leases to show.
#[derive(Debug, Clone)]
pub struct HistoryQuery {
    /// Of which keys.
    pub topic: Topic,
    /// Only those that were held in this millisecond, by the store's wall clock.
    pub at: Option<StoreTime>,
    /// From the previous page.
    pub cursor: Option<String>,
    /// The most to show.
    pub page_size: usize,
}

/// One page of the history.
#[derive(Debug)]
pub struct Endings {
    /// The latest first. Their moments are on the store's wall clock.
    pub leases: Vec<Arc<Ending>>,
    /// Where to go on, unless this is the last page.
    pub cursor: Option<String>,
}

/// The order of the history, on every node.
type Order<'a> = Reverse<(StoreTime, u64, &'a str)>;

impl History {
    pub fn new(partitions: usize) -> Self {
        Self((0..partitions).map(|_| Mutex::default()).collect())
    }

    pub async fn page(
        &self,
        partitions: &Partitions,
        query: HistoryQuery,
    ) -> Result<Endings, Refusal> {
        let cursor = query.cursor.as_deref().map(hex::decode).transpose();
        let cursor = cursor.or(Err(Refusal::BadCursor))?;
        let start = cursor
            .as_deref()
            .map(postcard::from_bytes::<Order>)
            .transpose();
        let start = start.or(Err(Refusal::BadCursor))?;
        let is_wanted = |ending: &&Arc<Ending>| {
            query.topic.covers(&ending.key)
                && query.at.is_none_or(|at| was_held_at(ending, at))
                && start.is_none_or(|start| order(ending) > start)
        };
        let search = async |partition| {
            let mirror = &self.caught_up(partitions, partition).await?.0;
            if let Topic::Prefixes(_) = query.topic {
                partitions
                    .node()
                    .pace
                    .before(ENTRY_TIME * mirror.all().len() as u32)
                    .await;
            }
            let found: Vec<_> = match &query.topic {
                Topic::Key(key) => mirror.of_key(key).filter(is_wanted).collect(),
                Topic::Prefixes(_) => mirror.all().filter(is_wanted).collect(),
            };
            Ok::<_, Refusal>(latest(found, query.page_size + 1))
        };
        let searched = match &query.topic {
            Topic::Key(key) => vec![partitions.partition_of(key)],
            Topic::Prefixes(_) => (0..self.0.len()).collect(),
        };
        let found = timeout(PATIENCE, try_join_all(searched.into_iter().map(search))).await;
        let found =
            found.map_err(|_| Refusal::busy("the store is too slow with the history"))??;

        let mut leases = latest(found.iter().flatten().collect(), query.page_size + 1);
        let has_more = leases.len() > query.page_size;
        leases.truncate(query.page_size);
        let cursor = leases.last().filter(|_| has_more).map(|last| {
            hex::encode(postcard::to_stdvec(&order(last)).expect("a cursor always encodes"))
        });
        Ok(Endings { leases, cursor })
    }

    /// Adds to a refusal that a key is not held how the lease that `matches` ended, if that is known.
    pub async fn explain(
        &self,
        partitions: &Partitions,
        refusal: Refusal,
        matches: impl Fn(&Ending) -> bool,
    ) -> Refusal {
        let Refusal::NotHeld(key, _) = refusal else {
            return refusal;
        };
        let ending = timeout(LOOKUP_TIMEOUT, self.find(partitions, &key, matches)).await;
        Refusal::NotHeld(key, ending.ok().flatten())
    }

    async fn find(
        &self,
        partitions: &Partitions,
        key: &Key,
        matches: impl Fn(&Ending) -> bool,
    ) -> Option<Arc<Ending>> {
        let mirror = self
            .caught_up(partitions, partitions.partition_of(key))
            .await
            .ok()?;
        mirror
            .0
            .of_key(key)
            .rfind(|ending| matches(ending))
            .cloned()
    }

    /// A mirror with all that the store had when this was called. Callers that pile up share one fetch.
    async fn caught_up(
        &self,
        partitions: &Partitions,
        partition: usize,
    ) -> Result<MutexGuard<'_, (Mirror, NodeTime)>, Refusal> {
        let asked = partitions.node().now();
        let mut guard = self.0[partition].lock().await;
        let (mirror, began) = &mut *guard;
        if *began <= asked {
            let (store, now) = (
                partitions.handles()[partition].store(),
                partitions.node().now(),
            );
            loop {
                let page = store.history(mirror.after(), FETCH).await;
                let page = page.map_err(|error| Refusal::unreachable(&error.to_string()))?;
                if !mirror.take(&page, FETCH, shelves::size(self.0.len())) {
                    break;
                }
                // An embedded store answers at once, and would keep other requests from running.
                tokio::task::yield_now().await;
            }
            *began = now;
        }
        Ok(guard)
    }
}

fn order(ending: &Ending) -> Order<'_> {
    Reverse((ending.ended_at, ending.fence.get(), &ending.key))
}

/// Moments are shown to the millisecond, and one that is shown must find its lease.
fn was_held_at(ending: &Ending, at: StoreTime) -> bool {
    ending.acquired_at < at + Duration::from_millis(1) && at <= ending.ended_at
}

/// The `count` latest, in order.
fn latest(mut endings: Vec<&Arc<Ending>>, count: usize) -> Vec<Arc<Ending>> {
    if endings.len() > count {
        endings.select_nth_unstable_by_key(count, |ending| order(ending));
        endings.truncate(count);
    }
    endings.sort_unstable_by_key(|ending| order(ending));
    endings.into_iter().cloned().collect()
}
