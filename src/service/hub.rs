//! Hands events to the streams that want them. A slow stream loses events; it never slows locking.
//!
//! The streams of one topic read one feed, each from its own position, and all feeds together keep
//! only the latest events. So streams that are not read share a few megabytes here.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc, Mutex, MutexGuard, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use foldhash::HashMap;
use smallvec::SmallVec;
use tokio::sync::watch;

use super::{
    events::{LockEvent, Topic, Update},
    limits::{Demand, Limit, Resource},
    tally::Tally,
};
use crate::lock::{Account, Event, Key, Stamp, StoreTime};

/// How many updates are kept for the streams that have yet to read them, if each is in a few feeds.
const BACKLOG: usize = 16_384;
/// The most in all feeds together.
const MOST_KEPT: usize = 8 * BACKLOG;

#[derive(Default)]
pub struct Hub {
    state: Mutex<State>,
    /// How many streams there are, to be read without the lock.
    count: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// Each with the number of its streams.
    feeds: HashMap<Topic, (Writer, usize)>,
    /// By the length of the prefix, so that an event costs one look-up for each length in use.
    by_prefix: BTreeMap<usize, HashMap<String, Vec<Writer>>>,
    /// The feeds that each of the kept updates went to, the oldest first.
    backlog: VecDeque<SmallVec<[Writer; 2]>>,
    /// How many feeds that is.
    kept: usize,
    streams: Tally,
    closed: bool,
}

type Writer = watch::Sender<Feed>;

/// The latest updates of one topic.
#[derive(Default)]
pub struct Feed {
    /// The position of the first.
    pub start: usize,
    pub updates: VecDeque<Update>,
}

impl Feed {
    /// The position of the next to come.
    pub fn end(&self) -> usize {
        self.start + self.updates.len()
    }

    fn drop_oldest(&mut self) {
        self.updates.pop_front();
        self.start += 1;
        if self.updates.capacity() > 4 * self.updates.len() {
            self.updates.shrink_to(2 * self.updates.len());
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

    /// Adds a stream, unless that is past the node's `limit` or the account's `quota`.
    pub fn join(
        &self,
        topic: &Topic,
        account: Option<Account>,
        limit: usize,
        quota: Option<u32>,
    ) -> Result<watch::Receiver<Feed>, Limit> {
        let mut state = self.state();
        if state.closed {
            return Ok(Writer::default().subscribe());
        }
        Demand::new(Resource::Streams, account, 1, &[&state.streams]).check(limit, quota)?;
        state.streams.add(account, 1);
        self.count.fetch_add(1, Relaxed);

        let State {
            feeds, by_prefix, ..
        } = &mut *state;
        let (feed, streams) = feeds.entry(topic.clone()).or_default();
        *streams += 1;
        for prefix in prefixes(topic).iter().filter(|_| *streams == 1) {
            let same_length = by_prefix.entry(prefix.len()).or_default();
            same_length
                .entry(prefix.clone())
                .or_default()
                .push(feed.clone());
        }
        Ok(feed.subscribe())
    }

    pub fn leave(&self, topic: &Topic, account: Option<Account>) {
        let mut state = self.state();
        let Some((_, streams)) = state.feeds.get_mut(topic) else {
            return;
        };
        *streams -= 1;
        if *streams == 0 {
            state.drop_feed(topic);
        }
        state.streams.remove(account, 1);
        self.count.fetch_sub(1, Relaxed);
        if state.feeds.is_empty() {
            *state = State::default();
        }
    }

    /// Hands an event, with its real fence, to the streams that follow `key`.
    pub fn publish(&self, key: Key, event: Event, stamp: Stamp, at: StoreTime) {
        if !self.has_listeners() {
            return;
        }
        let mut state = self.state();
        let of_key = state
            .feeds
            .get(&Topic::Key(key.clone()))
            .map(|(feed, _)| feed);
        let lengths = state.by_prefix.range(..=key.len());
        let of_prefixes = lengths.filter_map(|(length, feeds)| feeds.get(key.get(..*length)?));
        let feeds = of_prefixes.flatten().chain(of_key).cloned().collect();
        let rendered = OnceLock::new();
        state.send(
            feeds,
            &Update::Lock(Arc::new(LockEvent {
                key,
                event,
                stamp,
                at,
                rendered,
            })),
        );
    }

    /// Tells every stream.
    pub fn alert(&self, update: &Update) {
        let mut state = self.state();
        let feeds = state.feeds.values().map(|(feed, _)| feed.clone()).collect();
        state.send(feeds, update);
    }

    /// Ends every stream, now and to come.
    pub fn close(&self) {
        *self.state() = State {
            closed: true,
            ..State::default()
        };
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state
            .lock()
            .expect("nothing panics while it holds the feeds")
    }
}

impl State {
    fn send(&mut self, feeds: SmallVec<[Writer; 2]>, update: &Update) {
        if feeds.is_empty() {
            return;
        }
        self.kept += feeds.len();
        while (self.backlog.len() == BACKLOG || self.kept > MOST_KEPT)
            && let Some(oldest) = self.backlog.pop_front()
        {
            self.kept -= oldest.len();
            for feed in oldest {
                feed.send_if_modified(|feed| {
                    feed.drop_oldest();
                    false
                });
            }
        }
        for feed in &feeds {
            feed.send_modify(|feed| feed.updates.push_back(update.clone()));
        }
        self.backlog.push_back(feeds);
    }

    fn drop_feed(&mut self, topic: &Topic) {
        let (feed, _) = self.feeds.remove(topic).expect("a stream has a feed");
        for prefix in prefixes(topic) {
            let same_length = self.by_prefix.entry(prefix.len()).or_default();
            let others = same_length.entry(prefix.clone()).or_default();
            others.retain(|other| !other.same_channel(&feed));
            if others.is_empty() {
                same_length.remove(prefix);
            }
            if same_length.is_empty() {
                self.by_prefix.remove(&prefix.len());
            }
        }
    }
}

fn prefixes(topic: &Topic) -> &[String] {
    match topic {
        Topic::Key(_) => &[],
        Topic::Prefixes(prefixes) => prefixes,
    }
}
