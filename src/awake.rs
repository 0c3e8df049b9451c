//! Staying awake for a moment. Waking a thread takes a third as long as a sync or a near round trip.

use std::{
    cell::Cell,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use tokio::{sync::Notify, task::yield_now};

/// A yield that takes longer than this has handed a busy process a whole time slice.
const LOST_SLICE: Duration = Duration::from_micros(500);

/// A [`Vigil`] lasts this long after a piece of work, if the one before came no longer ago.
const CLOSELY: Duration = Duration::from_micros(300);

thread_local!(static BUSY_UNTIL: Cell<Instant> = Cell::new(Instant::now()));

/// Lets other threads run, and says whether it pays to stay awake.
///
/// On a busy machine it does not: a thread that sleeps is woken ahead of the busy ones, and one
/// that yields is put behind them. So after a lost slice the answer is no for a hundred times as long.
pub fn give_way() -> bool {
    let before = Instant::now();
    if before < BUSY_UNTIL.get() {
        return false;
    }
    std::thread::yield_now();
    let away = before.elapsed();
    if away > LOST_SLICE {
        BUSY_UNTIL.set(before + 100 * away.min(20 * LOST_SLICE));
    }
    true
}

/// Keeps a runtime's thread awake while its pieces of work follow each other closely.
#[derive(Default)]
pub struct Vigil {
    has_worked: AtomicBool,
    worked: Notify,
}

impl Vigil {
    /// Tells it of a piece of work.
    pub fn note_work(&self) {
        if !self.has_worked.load(Relaxed) {
            self.has_worked.store(true, Relaxed);
            self.worked.notify_one();
        }
    }

    /// It never returns.
    pub async fn keep(&self) {
        let mut is_eager = false;
        loop {
            let since = Instant::now();
            while is_eager && since.elapsed() < CLOSELY {
                // This polls the sockets, with no wait.
                yield_now().await;
                is_eager = !self.has_worked.load(Relaxed) && give_way();
            }
            self.worked.notified().await;
            self.has_worked.store(false, Relaxed);
            is_eager = since.elapsed() < CLOSELY;
        }
    }
}

/// Keeps a runtime's thread awake for the replies of a server that is near.
#[derive(Default)]
pub struct Lookout {
    was_near: AtomicBool,
}

impl Lookout {
    /// Stays awake for up to `length`, if the last reply took no longer. Other tasks run meanwhile.
    pub async fn watch_for<T>(&self, length: Duration, reply: impl Future<Output = T>) -> T {
        let (sent, was_near) = (Instant::now(), self.was_near.load(Relaxed));
        let stay_awake = async {
            while was_near && sent.elapsed() < length && give_way() {
                yield_now().await;
            }
            std::future::pending().await
        };
        let reply = tokio::select! { biased; reply = reply => reply, never = stay_awake => never };
        self.was_near.store(sent.elapsed() < length, Relaxed);
        reply
    }
}
