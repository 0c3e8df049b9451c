//! One stream of events, with no gap between a key's state and what follows it.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch::Receiver,
    time::{Instant, timeout_at},
};

use super::{
    answer::Refusal,
    events::{Topic, Update},
    health::Obstacle,
    hub::Feed,
    limits::Quota,
    partitions::Partitions,
};
use crate::lock::{Account, Stamp};

/// How often a stream has its key looked at. The holder's node may be dead, and only a look
/// turns the end of its term into an `expired` event.
const LOOK: Duration = Duration::from_secs(1);

/// About the most that is handed out at a time, and so the most that waits for a client that does not read.
const CHUNK_BYTES: usize = 8192;
/// About what it takes to send that.
const CHUNK_TIME: Duration = Duration::from_micros(20);
/// With more streams than this, they take turns.
const FEW_STREAMS: usize = 32;
const USUAL_UPDATE_BYTES: usize = 100;

/// A subscription to events. Dropping it unsubscribes.
pub struct Watch {
    partitions: Arc<Partitions>,
    topic: Topic,
    account: Option<Account>,
    feed: Receiver<Feed>,
    /// That of the next update in the feed.
    position: usize,
    /// Updates to deliver before those in the feed.
    pending: Vec<Update>,
    /// The stamp of the last state sent, or `None` while one is owed.
    synced: Option<Stamp>,
    /// The last that it has told of the store is that it is down.
    is_down: bool,
    look_at: Instant,
}

impl Watch {
    pub(super) async fn open(
        partitions: Arc<Partitions>,
        topic: Topic,
        account: Option<Account>,
        quota: Quota,
    ) -> Result<Self, Refusal> {
        let node = partitions.node();
        let feed = node
            .streams
            .join(&topic, account, node.limits.max_streams, quota.streams);
        let feed = feed.map_err(Refusal::LimitReached)?;
        let position = feed.borrow().end();
        let mut watch = Self {
            partitions,
            topic,
            account,
            feed,
            position,

            pending: Vec::new(),
            synced: None,
            is_down: false,
            look_at: Instant::now(),
        };
        watch.tell_of_store();
        if !watch.is_down {
            watch.look().await;
        }
        Ok(watch)
    }

    /// The next updates, at least one. `None` once the node is shutting down.
    pub async fn next(&mut self) -> Option<Vec<Update>> {
        while self.pending.is_empty() {
            let has_to_look = self.synced.is_none()
                || (self.partitions.are_shared() && matches!(self.topic, Topic::Key(_)));
            let unread = self.feed.borrow_and_update().end() - self.position;
            if has_to_look && self.look_at <= Instant::now() {
                self.look().await;
            } else if unread > 0 {
                self.take_turn().await;
                self.read();
            } else if has_to_look {
                timeout_at(self.look_at, self.feed.changed())
                    .await
                    .unwrap_or(Ok(()))
                    .ok()?;
            } else {
                self.feed.changed().await.ok()?;
            }
        }
        Some(std::mem::take(&mut self.pending))
    }

    async fn take_turn(&self) {
        let node = self.partitions.node();
        if node.streams.count() > FEW_STREAMS {
            node.pace.queue(CHUNK_TIME).await;
        }
    }

    /// Takes a chunk of updates from the feed.
    fn read(&mut self) {
        let feed = self.feed.borrow();
        let Some(skipped) = self.position.checked_sub(feed.start) else {
            // What the feed still has is old news by now.
            self.position = feed.end();
            drop(feed);
            self.tell_of_store();
            return self.take(Update::Lagged);
        };
        let mut bytes = 0;
        let fits = |update: &&Update| {
            let has_room = bytes < CHUNK_BYTES;
            bytes += size_of_update(update);
            has_room
        };
        let updates: Vec<_> = feed
            .updates
            .range(skipped..)
            .take_while(fits)
            .cloned()
            .collect();
        drop(feed);
        self.position += updates.len();
        updates.into_iter().for_each(|update| self.take(update));
    }

    /// For when it has not heard the alerts.
    fn tell_of_store(&mut self) {
        match self.partitions.node().health.readiness().obstacle {
            Some(Obstacle::StoreDown(cause)) => self.take(Update::StoreDown(cause)),
            _ => self.take(Update::StoreUp),
        }
    }

    fn take(&mut self, update: Update) {
        match (&update, &self.topic) {
            (Update::Lock(event), Topic::Key(_))
                if self.synced.is_none_or(|state| event.stamp <= state) => {}
            (Update::Lagged, _) if matches!(self.pending.last(), Some(Update::Lagged)) => {}
            (Update::Lagged, _) => {
                self.pending.push(update);
                (self.synced, self.look_at) = (None, Instant::now());
            }
            (Update::StoreDown(_) | Update::StoreUp, _) => {
                let is_down = matches!(update, Update::StoreDown(_));
                if std::mem::replace(&mut self.is_down, is_down) != is_down {
                    self.pending.push(update);
                }
            }
            _ => self.pending.push(update),
        }
    }

    /// Commits a read, which also tells the other nodes to publish their events.
    async fn look(&mut self) {
        match &self.topic {
            Topic::Key(key) => {
                if let (Ok(state), None) = (self.partitions.inspect(key.clone()).await, self.synced)
                {
                    self.synced = Some(state.stamp);
                    self.pending.push(Update::State(Box::new(state)));
                }
            }
            Topic::Prefixes(_) => {
                self.synced = self
                    .partitions
                    .commit_everywhere()
                    .await
                    .ok()
                    .map(|()| Stamp::ZERO)
            }
        }
        self.look_at = Instant::now() + LOOK;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.partitions
            .node()
            .streams
            .leave(&self.topic, self.account);
    }
}

fn size_of_update(update: &Update) -> usize {
    let Update::Lock(lock) = update else {
        return USUAL_UPDATE_BYTES;
    };
    USUAL_UPDATE_BYTES + lock.key.len() + lock.event.owner.as_deref().map_or(0, str::len)
}
