//! Hands events to the streams that want them. A slow stream loses events; it never slows locking.

use std::sync::{
    Arc, Mutex, MutexGuard, OnceLock,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::mpsc;

use super::request::KeyState;
use crate::lock::{Event, Key, Stamp};

/// How many events a stream can fall behind. Streams share the events themselves.
const BACKLOG: usize = 8192;

/// The keys that a stream follows.
#[derive(Debug, Clone)]
pub enum Topic {
    /// One key.
    Key(Key),
    /// Those that start with any of these.
    Prefixes(Vec<String>),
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
    by_prefix: Vec<(Vec<String>, Listener)>,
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
            Topic::Prefixes(prefixes) => listeners.by_prefix.push((prefixes.clone(), listener)),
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

    pub fn publish(&self, key: &Key, events: &[Event], stamp: Stamp) {
        if events.is_empty() || !self.has_listeners() {
            return;
        }
        let listeners = self.listeners();
        for event in events {
            let mut shared = None;
            let wants = |prefixes: &[String]| {
                prefixes
                    .iter()
                    .any(|prefix| key.starts_with(prefix.as_str()))
            };
            let by_prefix = listeners
                .by_prefix
                .iter()
                .filter(|(prefixes, _)| wants(prefixes))
                .map(|(_, listener)| listener);
            for listener in listeners
                .by_key
                .get(key)
                .into_iter()
                .flatten()
                .chain(by_prefix)
            {
                let shared = shared.get_or_insert_with(|| {
                    let event = Event {
                        fence: event.fence.settled(stamp),
                        ..event.clone()
                    };
                    Arc::new(LockEvent {
                        key: key.clone(),
                        event,
                        stamp,
                        rendered: OnceLock::new(),
                    })
                });
                listener.send(Update::Lock(shared.clone()));
            }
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

    pub fn lag_all(&self) {
        self.alert(&Update::Lagged);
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
