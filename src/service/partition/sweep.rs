//! A slow walk over the store, for records that no running node looks after: those of a dead
//! node, and this node's own from before a restart or from a commit whose reply was lost.

use std::time::Duration;

use super::{cache::Cache, config::Config, output::Output, session::Session};
use crate::{
    lock::{Draft, NodeTime},
    store::Page,
    timing::TICK,
};

const PAGE_SIZE: usize = 500;
const PAUSE_BETWEEN_PASSES: Duration = Duration::from_secs(2);
/// How long a record's own node gets to clear it first.
const COURTESY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Sweep {
    cursor: String,
    /// Never, while a page is on its way.
    next_at: NodeTime,
}

impl Sweep {
    pub fn next_scan(&mut self, now: NodeTime) -> Option<Output> {
        (self.next_at <= now).then(|| {
            self.next_at = NodeTime::NEVER;
            Output::Scan(self.cursor.clone(), PAGE_SIZE)
        })
    }

    /// Asks the cache for a look at each record on `page` that needs one.
    pub fn take_page(
        &mut self,
        page: Page,
        config: &Config,
        session: &Session,
        cache: &mut Cache,
        now: NodeTime,
    ) {
        for (key, stored) in page.records {
            if cache.contains(&key) {
                continue;
            }
            let Ok(record) = stored.decode() else {
                continue;
            };
            let mut draft = Draft::new(
                key.clone(),
                record,
                config.node,
                session.store_time() - COURTESY,
            );
            draft.drop_stale();
            draft.adopt(|writer| session.is_gone(writer));
            if draft.is_changed() || draft.record().written_by(config.node).next().is_some() {
                // A guess can get written back, and this page may be older than a release.
                cache.review(key, (!config.store.shared).then_some(stored));
            }
        }
        self.next_at = match page.cursor {
            // Where there was work there is likely more, as after a restart.
            Some(_) if cache.has_backlog() => now,
            Some(_) => now + TICK,
            None => now + PAUSE_BETWEEN_PASSES,
        };
        self.cursor = page.cursor.unwrap_or_default();
    }
}
