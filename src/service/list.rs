//! Lists the taken keys, a page at a time.

use tokio::{sync::oneshot, time::Instant};

use super::{
    Service,
    engine::Command,
    request::{KeyState, Outage, Refusal},
};
use crate::{
    lock::{Draft, Key, Micros},
    store::{StoreError, Stored},
};

/// After this long a page goes out short, so that a rare prefix among many keys holds nobody up.
const TIME_BUDGET: std::time::Duration = std::time::Duration::from_secs(1);

/// One page of a list.
#[derive(Debug)]
pub struct Listing {
    /// Keys that have a holder.
    pub locks: Vec<KeyState>,
    /// Where to go on, unless this is the last page.
    pub cursor: Option<String>,
}

impl Service {
    /// Up to `page_size` taken keys that start with one of `prefixes`, none of which starts another.
    /// With `contended`, only those that have waiters.
    pub async fn list(
        &self,
        prefixes: &[String],
        contended: bool,
        cursor: Option<&str>,
        page_size: usize,
    ) -> Result<Listing, Refusal> {
        // A list is one scan for each prefix and partition, in turn.
        let scans = prefixes.len() * self.stores.len();
        let (mut scan, mut within) = cursor
            .map_or(Some((0, String::new())), decode)
            .ok_or(Refusal::BadCursor)?;
        let (started, mut locks) = (Instant::now(), Vec::new());
        // The store's time and the node's, once it is known that the partition is not recovering.
        let mut clock: Option<(usize, Micros, Instant)> = None;
        while scan < scans
            && locks.len() < page_size
            && (clock.is_none() || started.elapsed() < TIME_BUDGET)
        {
            let (prefix, partition) = (
                &prefixes[scan / self.stores.len()],
                scan % self.stores.len(),
            );
            let (_, time, read_at) = match clock.filter(|(of, ..)| *of == partition) {
                Some(clock) => clock,
                None => *clock.insert((partition, self.time_of(partition).await?, Instant::now())),
            };
            let page = self.stores[partition]
                .scan(prefix.clone(), within, page_size - locks.len())
                .await;
            let page = page.map_err(|error| match error {
                StoreError::BadCursor => Refusal::BadCursor,
                error => Refusal::Unavailable(
                    Outage {
                        cause: error.to_string().into(),
                        unreachable: true,
                    },
                    None,
                ),
            })?;
            let now = time + crate::lock::micros(read_at.elapsed());
            let taken = page
                .records
                .into_iter()
                .filter_map(|(key, stored)| self.taken(key, &stored, now));
            let mut taken: Vec<_> = taken.collect();
            if !self.shared {
                self.count_waiters(&mut taken).await;
            }
            locks.extend(
                taken
                    .into_iter()
                    .filter(|lock| !contended || lock.waiting > 0),
            );
            scan += usize::from(page.cursor.is_none());
            within = page.cursor.unwrap_or_default();
        }
        Ok(Listing {
            locks,
            cursor: (scan < scans).then(|| encode(scan, &within)),
        })
    }

    fn taken(&self, key: Key, stored: &Stored, now: Micros) -> Option<KeyState> {
        let mut draft = Draft::new(stored.decode().ok()?, self.node.id, now);
        draft.drop_stale();
        let (waiting, holders) = (draft.record.waiting(), draft.record.holders.into_vec());
        (!holders.is_empty()).then_some(KeyState {
            key,
            holders,
            waiting,
            now,
            stamp: stored.stamp,
        })
    }

    /// An embedded store has no other node to tell of its waiters, so its records hold none.
    async fn count_waiters(&self, locks: &mut [KeyState]) {
        let (reply, counts) = oneshot::channel();
        let keys = locks.iter().map(|lock| lock.key.clone()).collect();
        self.engines[0]
            .send(Command::CountWaiters(keys, reply))
            .ok();
        for (lock, count) in locks.iter_mut().zip(counts.await.unwrap_or_default()) {
            lock.waiting = count;
        }
    }
}

/// A cursor needs no escaping in a URL.
fn encode(scan: usize, within: &str) -> String {
    format!("{scan}-{}", hex::encode(within))
}

fn decode(cursor: &str) -> Option<(usize, String)> {
    let (scan, within) = cursor.split_once('-')?;
    Some((
        scan.parse().ok()?,
        String::from_utf8(hex::decode(within).ok()?).ok()?,
    ))
}
