//! Lists the taken keys, a page at a time.

use std::time::Duration;

use tokio::{sync::Semaphore, time::Instant};

use super::{
    answer::{KeyState, Refusal},
    partition::{Handle, Moment},
    partitions::Partitions,
};
use crate::{
    lock::{Draft, Key, NodeId, StoreTime},
    store::{Page, StoreError, Stored},
};

/// After this long a page goes out short, so that a rare prefix among many keys holds nobody up.
const TIME_BUDGET: Duration = Duration::from_secs(1);

/// How many records to fetch at a time when few of them will be shown.
const SPARSE_FETCH: usize = 2000;
/// A page with this many holders is full, however few keys they are on.
const MOST_HOLDERS: usize = 5000;
/// A commit can queue behind this many fetches, however many lists there are.
const FETCHES_AT_ONCE: usize = 3;
/// About what it takes to fetch and read one record.
const RECORD_TIME: Duration = Duration::from_nanos(300);

/// Which taken keys to list.
#[derive(Debug, Clone)]
pub struct ListQuery {
    /// Those that start with one of these, none of which starts another.
    pub prefixes: Vec<String>,
    /// Those that have this text, which is in lower case, in any case.
    pub contains: Option<String>,
    /// Only those that have waiters.
    pub contended: bool,
    /// From the previous page.
    pub cursor: Option<String>,
    /// The most to show.
    pub page_size: usize,
}

/// One page of a list.
#[derive(Debug)]
pub struct Listing {
    /// Keys that have a holder.
    pub locks: Vec<KeyState>,
    /// Where to go on, unless this is the last page.
    pub cursor: Option<String>,
}

/// A list is one scan for each prefix and partition, in turn.
#[derive(Default)]
struct Cursor {
    scan: usize,
    /// The store's own cursor.
    within: String,
}

/// Makes the pages of all lists.
pub struct Lists {
    fetches: Semaphore,
}

impl Default for Lists {
    fn default() -> Self {
        Self {
            fetches: Semaphore::new(FETCHES_AT_ONCE),
        }
    }
}

impl Lists {
    pub async fn page(
        &self,
        partitions: &Partitions,
        query: ListQuery,
    ) -> Result<Listing, Refusal> {
        let count = partitions.handles().len();
        let scans = query.prefixes.len() * count;
        let cursor = query
            .cursor
            .as_deref()
            .map_or(Some(Cursor::default()), Cursor::decode);
        let mut cursor = cursor.ok_or(Refusal::BadCursor)?;
        let mut is_sparse = query.contended || query.contains.is_some();
        let (mut locks, mut holders, mut has_room) = (Vec::new(), 0, true);
        let started = Instant::now();

        while cursor.scan < scans && has_room {
            let (prefix, partition) = (&query.prefixes[cursor.scan / count], cursor.scan % count);
            let room = query.page_size - locks.len();
            let limit = if is_sparse { SPARSE_FETCH } else { room };
            let (page, moment) = self
                .fetch(partitions, partition, prefix, &cursor.within, limit)
                .await?;
            let found = wanted(
                page.records,
                &query,
                moment,
                &partitions.handles()[partition],
            )
            .await;
            // A cursor cannot point into the midst of a fetch, so that is made again in smaller steps.
            if found.len() > room && std::mem::take(&mut is_sparse) {
                continue;
            }
            holders += found.iter().map(|lock| lock.holders.len()).sum::<usize>();
            locks.extend(found);
            // The last few keys of a page are not worth another fetch.
            has_room = locks.len() + query.page_size / 16 < query.page_size
                && holders < MOST_HOLDERS
                && started.elapsed() < TIME_BUDGET;
            cursor.within = page.cursor.unwrap_or_default();
            cursor.scan += usize::from(cursor.within.is_empty());
        }
        Ok(Listing {
            locks,
            cursor: (cursor.scan < scans).then(|| cursor.encode()),
        })
    }

    async fn fetch(
        &self,
        partitions: &Partitions,
        partition: usize,
        prefix: &str,
        cursor: &str,
        limit: usize,
    ) -> Result<(Page, Moment), Refusal> {
        let moment = partitions.moment(partition).await?;
        let _turn = self.fetches.acquire().await;
        partitions
            .node()
            .pace
            .before(RECORD_TIME * limit as u32)
            .await;
        let page =
            partitions.handles()[partition]
                .store()
                .scan(prefix.into(), cursor.into(), limit);
        match page.await {
            Ok(page) => Ok((page, moment)),
            Err(StoreError::BadCursor) => Err(Refusal::BadCursor),
            Err(error) => Err(Refusal::unreachable(&error.to_string())),
        }
    }
}

/// The keys among `records` that `query` asks for.
async fn wanted(
    records: Vec<(Key, Stored)>,
    query: &ListQuery,
    moment: Moment,
    partition: &Handle,
) -> Vec<KeyState> {
    let has_text = |key: &Key| {
        query
            .contains
            .as_ref()
            .is_none_or(|text| key.to_lowercase().contains(text))
    };
    let (now, ahead_of_wall) = (moment.now(), moment.ahead_of_wall);
    let records = records.into_iter().filter(|(key, _)| has_text(key));
    let mut found: Vec<_> = records
        .filter_map(|(key, stored)| if_taken(key, &stored, now, ahead_of_wall))
        .collect();
    // An embedded store has no other node to tell of its waiters, so its records hold none.
    if !partition.capabilities().shared {
        partition.count_waiters(&mut found).await;
    }
    found.retain(|lock| !query.contended || lock.waiting > 0);
    found
}

fn if_taken(key: Key, stored: &Stored, now: StoreTime, ahead_of_wall: i64) -> Option<KeyState> {
    let mut draft = Draft::new(key.clone(), stored.decode().ok()?, NodeId::default(), now);
    draft.drop_stale();
    let record = draft.take_record();
    let waiting = record.waiting();
    let holders = record.holders.into_vec();
    (!holders.is_empty()).then_some(KeyState {
        key,
        holders,
        waiting,
        waiters: None,
        now,
        stamp: stored.stamp,
        ahead_of_wall,
    })
}

impl Cursor {
    /// It needs no escaping in a URL.
    fn encode(&self) -> String {
        format!("{}-{}", self.scan, hex::encode(&self.within))
    }

    fn decode(text: &str) -> Option<Self> {
        let (scan, within) = text.split_once('-')?;
        Some(Self {
            scan: scan.parse().ok()?,
            within: String::from_utf8(hex::decode(within).ok()?).ok()?,
        })
    }
}
