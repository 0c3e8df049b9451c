//! Keeps the thread awake while replies follow each other closely. Waking it for the next request
//! takes a fifth as long as a whole hand-over.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use tokio::{sync::Notify, task::yield_now};

use crate::store::give_way;

/// It stays awake for this long after a reply, if the one before came no longer ago.
const EAGERNESS: Duration = Duration::from_micros(150);

#[derive(Default)]
pub struct Vigil {
    has_replied: AtomicBool,
    replied: Notify,
}

impl Vigil {
    pub fn note_reply(&self) {
        if !self.has_replied.load(Relaxed) {
            self.has_replied.store(true, Relaxed);
            self.replied.notify_one();
        }
    }

    pub async fn keep(&self) {
        let mut is_eager = false;
        loop {
            let since = Instant::now();
            while is_eager && since.elapsed() < EAGERNESS {
                // This polls the sockets, with no wait.
                yield_now().await;
                is_eager = !self.has_replied.load(Relaxed) && give_way();
            }
            self.replied.notified().await;
            self.has_replied.store(false, Relaxed);
            is_eager = since.elapsed() < EAGERNESS;
        }
    }
}
