//! Hands events to the streams that want them. A slow stream loses events; it never slows locking.

use std::sync::{
    Arc, Mutex, MutexGuard, OnceLock,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::mpsc;

use super::answer::KeyState;
use crate::lock::{Event, Key, Stamp, StoreTime};

/// How many events a stream can fall behind. Streams share the events themselves.
const BACKLOG: usize = 8192;

/// The keys that a stream follows, or whose history is asked for.
#[derive(Debug, Clone)]
pub enum Topic {
    /// One key.
    Key(Key),
    /// Those that start with any of these.
    Prefixes(Vec<String>),
}

impl Topic {
    /// Whether `key` is among them.
    pub fn covers(&self, key: &Key) -> bool {
        match self {
            Self::Key(own) => own == key,
            Self::Prefixes(prefixes) => prefixes
                .iter()
                .any(|prefix| key.starts_with(prefix.as_str())),
        }
    }
}

/// The start or the end of a lease, on any node.
#[derive(Debug)]
pub struct LockEvent {
    /// On which key.
    pub key: Key,
    /// What happened, with its real fence.
    pub event: Event,
    /// The stamp of its commit.
    pub stamp: Stamp,
    /// The time of its commit, by the store's wall clock.
    pub at: StoreTime,
    /// Its bytes on the wire, made once for all streams.
    pub rendered: OnceLock<Bytes>,
}

/// One item of a stream.
#[derive(Debug, Clone)]
pub enum Update {
    /// A lease began or ended.
    Lock(Arc<LockEvent>),
    /// The key as it is now.
    State(Box<KeyState>),
    /// Events may have been missed.
    Lagged,
    /// This node has lost its store, for this cause.
    StoreDown(Arc<str>),
    /// It has its store again.
    StoreUp,
}

#[derive(Default)]
pub struct Hub {
    listeners: Mutex<Listeners>,
    count: AtomicUsize,
}

#[derive(Default)]
struct Listeners {
    by_key: HashMap<Key, Vec<Listener>>,
    by_prefix: Vec<(Topic, Listener)>,
    closed: bool,
}

struct Listener {
    updates: mpsc::Sender<Update>,
    overflowed: Arc<AtomicBool>,
}

/// A listener's end.
pub struct Mailbox {
    pub updates: mpsc::Receiver<Update>,
    pub overflowed: Arc<AtomicBool>,
}

impl Listener {
    fn send(&self, update: Update) {
        if self.updates.try_send(update).is_err() {
            self.overflowed.store(true, Relaxed);
        }
    }
}

impl Hub {
    pub fn has_listeners(&self) -> bool {
        self.count() > 0
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn join(&self, topic: &Topic) -> Mailbox {
        let (sender, updates) = mpsc::channel(BACKLOG);
        let overflowed = Arc::<AtomicBool>::default();
        let listener = Listener {
            updates: sender,
            overflowed: overflowed.clone(),
        };
        let mut listeners = self.listeners();
        match topic {
            _ if listeners.closed => {}
            Topic::Key(key) => listeners
                .by_key
                .entry(key.clone())
                .or_default()
                .push(listener),
            Topic::Prefixes(_) => listeners.by_prefix.push((topic.clone(), listener)),
        }
        self.count.fetch_add(1, Relaxed);
        Mailbox {
            updates,
            overflowed,
        }
    }

    pub fn leave(&self, topic: &Topic, mailbox: &Mailbox) {
        let stays = |listener: &Listener| !Arc::ptr_eq(&listener.overflowed, &mailbox.overflowed);
        let mut listeners = self.listeners();
        match topic {
            Topic::Key(key) => {
                let others = listeners.by_key.entry(key.clone()).or_default();
                others.retain(stays);
                if others.is_empty() {
                    listeners.by_key.remove(key);
                }
            }
            Topic::Prefixes(_) => listeners.by_prefix.retain(|(_, listener)| stays(listener)),
        }
        self.count.fetch_sub(1, Relaxed);
    }

    /// Hands an event, with its real fence, to the streams that follow `key`.
    pub fn publish(&self, key: Key, event: Event, stamp: Stamp, at: StoreTime) {
        if !self.has_listeners() {
            return;
        }
        let event = Arc::new(LockEvent {
            key,
            event,
            stamp,
            at,
            rendered: OnceLock::new(),
        });
        let listeners = self.listeners();
        let by_key = listeners.by_key.get(&event.key).into_iter().flatten();
        let by_prefix = listeners
            .by_prefix
            .iter()
            .filter_map(|(topic, listener)| topic.covers(&event.key).then_some(listener));
        for listener in by_key.chain(by_prefix) {
            listener.send(Update::Lock(event.clone()));
        }
    }

    /// Tells every stream.
    pub fn alert(&self, update: &Update) {
        let listeners = self.listeners();
        let by_prefix = listeners.by_prefix.iter().map(|(_, listener)| listener);
        listeners
            .by_key
            .values()
            .flatten()
            .chain(by_prefix)
            .for_each(|listener| listener.send(update.clone()));
    }

    /// Ends every stream, now and to come.
    pub fn close(&self) {
        *self.listeners() = Listeners {
            closed: true,
            ..Listeners::default()
        };
    }

    fn listeners(&self) -> MutexGuard<'_, Listeners> {
        self.listeners
            .lock()
            .expect("nothing panics while it holds the listeners")
    }
}
