//! A slow walk over the store, for records that no running node looks after: those of a dead
//! node, and this node's own from before a restart or from a commit whose reply was lost.

use futures_util::future::BoxFuture;

use super::engine::{Engine, TICK};
use crate::{
    lock::{Draft, Micros, SECOND},
    store::{Page, Store, StoreError},
};

const PAGE_SIZE: usize = 500;
const PAUSE_BETWEEN_PASSES: Micros = 2 * SECOND;
/// How long a record's own node gets to clear it first.
const COURTESY: Micros = SECOND / 2;

#[derive(Default)]
pub struct Sweep {
    cursor: String,
    next_at: Micros,
    scanning: bool,
}

impl Engine {
    pub fn next_scan<'a>(
        &mut self,
        store: &'a dyn Store,
    ) -> Option<BoxFuture<'a, Result<Page, StoreError>>> {
        let idle = self.connection.trusted && !self.in_grace() && self.slots.backlog.is_empty();
        (idle && !self.sweep.scanning && self.sweep.next_at <= self.now).then(|| {
            self.sweep.scanning = true;
            store.scan(String::new(), self.sweep.cursor.clone(), PAGE_SIZE)
        })
    }

    pub fn adopt(&mut self, scanned: Result<Page, StoreError>) {
        let page = scanned.unwrap_or_default();
        for (key, stored) in page.records {
            if self.slots.get(&key).is_some() {
                continue;
            }
            let Ok(record) = stored.decode() else {
                continue;
            };
            let mut draft = Draft::new(
                record,
                self.node.id,
                self.store_now().saturating_sub(COURTESY),
            );
            draft.drop_stale();
            draft.adopt(|writer| self.peers.is_gone(writer, self.now));
            if draft.changed || draft.record.written_by(self.node.id).next().is_some() {
                // The page may be older than a release, so a compare confirms it before it counts.
                self.slots.entry(&key).known = (!self.shared).then_some(stored);
                self.slots.backlog.push_back(key);
            }
        }
        let sweep = &mut self.sweep;
        sweep.next_at = match page.cursor {
            // Where there was work there is likely more, as after a restart.
            Some(_) if !self.slots.backlog.is_empty() => self.now,
            Some(_) => self.now + TICK,
            None => self.now + PAUSE_BETWEEN_PASSES,
        };
        (sweep.cursor, sweep.scanning) = (page.cursor.unwrap_or_default(), false);
    }
}
