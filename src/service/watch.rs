//! One stream of events, with no gap between a key's state and what follows it.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, timeout_at};

use super::{
    events::{Mailbox, Topic, Update},
    health::Obstacle,
    partitions::Partitions,
};
use crate::lock::Stamp;

/// How often a stream has its key looked at. The holder's node may be dead, and only a look
/// turns the end of its term into an `expired` event.
const LOOK: Duration = Duration::from_secs(1);

/// A subscription to events. Dropping it unsubscribes.
pub struct Watch {
    partitions: Arc<Partitions>,
    topic: Topic,
    mailbox: Mailbox,
    /// Updates to deliver before those in the mailbox.
    pending: Vec<Update>,
    /// The stamp of the last state sent, or `None` while one is owed.
    synced: Option<Stamp>,
    look_at: Instant,
}

impl Watch {
    pub(super) async fn open(partitions: Arc<Partitions>, topic: Topic) -> Self {
        let node = partitions.node();
        let mailbox = node.streams.join(&topic);
        let obstacle = node.health.readiness().obstacle;
        let mut watch = Self {
            partitions,
            topic,
            mailbox,
            pending: Vec::new(),
            synced: None,
            look_at: Instant::now(),
        };
        match obstacle {
            Some(Obstacle::StoreDown(cause)) => watch.pending.push(Update::StoreDown(cause)),
            _ => watch.look().await,
        }
        watch
    }

    /// The next updates, at least one. `None` once the node is shutting down.
    pub async fn next(&mut self) -> Option<Vec<Update>> {
        while self.pending.is_empty() {
            let mut arrived = Vec::new();
            let receive = self.mailbox.updates.recv_many(&mut arrived, 256);
            if self.synced.is_none()
                || (self.partitions.are_shared() && matches!(self.topic, Topic::Key(_)))
            {
                match timeout_at(self.look_at, receive).await {
                    Ok(0) => return None,
                    Ok(_) => {}
                    Err(_) => self.look().await,
                }
            } else if receive.await == 0 {
                return None;
            }
            if self.mailbox.overflowed.swap(false, Relaxed) {
                // What is queued is old news by now, but for the alerts.
                arrived.extend(std::iter::from_fn(|| self.mailbox.updates.try_recv().ok()));
                arrived.retain(|update| matches!(update, Update::StoreDown(_) | Update::StoreUp));
                arrived.push(Update::Lagged);
            }
            for update in arrived {
                self.take(update);
            }
        }
        Some(std::mem::take(&mut self.pending))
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
            .leave(&self.topic, &self.mailbox);
    }
}
