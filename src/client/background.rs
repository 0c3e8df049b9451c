//! The releases that nobody waits for.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::watch;

#[derive(Default)]
pub struct Background {
    running: watch::Sender<()>,
    hopeless: AtomicBool,
}

/// A release counts as running for as long as this lives.
pub struct Running {
    _counted: watch::Receiver<()>,
}

impl Background {
    pub fn begin(&self) -> Running {
        Running {
            _counted: self.running.subscribe(),
        }
    }

    pub async fn finished(&self) {
        self.running.closed().await;
    }

    /// One has held up a program that is ending, in vain. So would all the others.
    pub fn give_up(&self) {
        self.hopeless.store(true, Relaxed);
    }

    pub fn has_given_up(&self) -> bool {
        self.hopeless.load(Relaxed)
    }
}
