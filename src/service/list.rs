//! Lists the taken keys, a page at a time.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    answer::{KeyState, Refusal},
    partitions::Partitions,
};
use crate::{
    lock::{Draft, Key, NodeId, StoreTime},
    store::{StoreError, Stored},
};

/// After this long a page goes out short, so that a rare prefix among many keys holds nobody up.
const TIME_BUDGET: Duration = Duration::from_secs(1);

/// How many records to fetch at a time when few of them will be shown.
const SPARSE_FETCH: usize = 2000;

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

pub async fn page(partitions: &Partitions, query: ListQuery) -> Result<Listing, Refusal> {
    let ListQuery {
        prefixes,
        contains,
        contended,
        cursor,
        page_size,
    } = query;
    let has_text = |key: &Key| {
        contains
            .as_ref()
            .is_none_or(|text| key.to_lowercase().contains(text))
    };
    let mut is_sparse = contended || contains.is_some();
    let handles = partitions.handles();
    let scans = prefixes.len() * handles.len();
    let mut cursor = cursor
        .as_deref()
        .map_or(Some(Cursor::default()), Cursor::decode)
        .ok_or(Refusal::BadCursor)?;
    let started = Instant::now();
    let mut locks = Vec::new();
    let mut has_room = true;
    while cursor.scan < scans && has_room {
        let (prefix, partition) = (
            &prefixes[cursor.scan / handles.len()],
            cursor.scan % handles.len(),
        );
        let KeyState {
            now: time,
            ahead_of_wall,
            ..
        } = partitions.read_any_key(partition).await?;
        let time_read = Instant::now();
        while has_room {
            let store = handles[partition].store();
            let room = page_size - locks.len();
            let limit = if is_sparse { SPARSE_FETCH } else { room };
            let page = store
                .scan(prefix.clone(), cursor.within.clone(), limit)
                .await;
            let page = page.map_err(|error| match error {
                StoreError::BadCursor => Refusal::BadCursor,
                error => Refusal::unreachable(&error.to_string()),
            })?;
            let now = time + time_read.elapsed();
            let records = page.records.into_iter().filter(|(key, _)| has_text(key));
            let mut found: Vec<_> = records
                .filter_map(|(key, stored)| if_taken(key, &stored, now, ahead_of_wall))
                .collect();
            // An embedded store has no other node to tell of its waiters, so its records hold none.
            if !partitions.are_shared() {
                handles[partition].count_waiters(&mut found).await;
            }
            found.retain(|lock| !contended || lock.waiting > 0);
            // A cursor cannot point into the midst of a fetch, so that is made again in smaller steps.
            if found.len() > room && std::mem::take(&mut is_sparse) {
                continue;
            }
            locks.extend(found);
            has_room = locks.len() < page_size && started.elapsed() < TIME_BUDGET;
            cursor.within = page.cursor.unwrap_or_default();
            if cursor.within.is_empty() {
                cursor.scan += 1;
                break;
            }
        }
    }
    Ok(Listing {
        locks,
        cursor: (cursor.scan < scans).then(|| cursor.encode()),
    })
}

fn if_taken(key: Key, stored: &Stored, now: StoreTime, ahead_of_wall: i64) -> Option<KeyState> {
    let mut draft = Draft::new(key.clone(), stored.decode().ok()?, NodeId::default(), now);
    draft.drop_stale();
    let record = draft.into_record();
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
