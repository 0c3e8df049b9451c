//! Releasing a lease from `Drop`, where nothing can be awaited.

use std::{sync::Arc, time::Duration};

use tokio::{
    runtime::{Builder, Handle},
    time::timeout,
};

use super::{background::Running, calls, error::Error, transport::Transport};
use crate::lock::{Key, Lease};

/// How long a release can hold up a program that is ending.
const BLOCKING_TIMEOUT: Duration = Duration::from_millis(500);

/// Releases a lease when dropped, unless it has been cancelled.
pub struct Releaser(Option<Release>);

impl Releaser {
    pub fn new(transport: &Arc<Transport>, keys: &[Key], lease: &Lease) -> Self {
        Self(Some(Release {
            transport: transport.clone(),
            keys: keys.to_vec(),
            lease: lease.clone(),
            lift_min_hold: false,
        }))
    }

    pub fn lifting_min_hold(mut self) -> Self {
        if let Some(release) = &mut self.0 {
            release.lift_min_hold = true;
        }
        self
    }

    pub fn cancel(mut self) {
        self.0 = None;
    }

    /// Releases now, and waits for the answer.
    pub async fn release(self) -> Result<(), Error> {
        let outcome = match &self.0 {
            Some(release) => release.send().await,
            None => Ok(()),
        };
        self.cancel();
        outcome
    }
}

impl Drop for Releaser {
    fn drop(&mut self) {
        let Some(release) = self.0.take() else { return };
        let background = BackgroundRelease {
            _running: release.transport.background().begin(),
            release,
            done: false,
        };
        match Handle::try_current() {
            Ok(runtime) => _ = runtime.spawn(background.send()),
            Err(_) => drop(background),
        }
    }
}

/// A release that is left to the runtime. A runtime that shuts down drops its tasks, so one that is
/// dropped before it is done blocks to finish.
struct BackgroundRelease {
    release: Release,
    done: bool,
    _running: Running,
}

impl BackgroundRelease {
    async fn send(mut self) {
        self.release.send().await.ok();
        self.done = true;
    }
}

impl Drop for BackgroundRelease {
    fn drop(&mut self) {
        if !self.done && !self.release.transport.background().has_given_up() {
            // On a new thread, since this one may be inside a runtime and so cannot start another.
            let release = self.release.clone();
            std::thread::spawn(|| release.send_blocking()).join().ok();
        }
    }
}

#[derive(Clone)]
struct Release {
    transport: Arc<Transport>,
    keys: Vec<Key>,
    lease: Lease,
    lift_min_hold: bool,
}

impl Release {
    async fn send(&self) -> Result<(), Error> {
        calls::release(&self.transport, &self.keys, &self.lease, self.lift_min_hold).await
    }

    fn send_blocking(mut self) {
        // The old connections belong to the runtime that is gone.
        let Ok(transport) = self.transport.reconnected() else {
            return;
        };
        let old = std::mem::replace(&mut self.transport, Arc::new(transport));
        let Ok(runtime) = Builder::new_current_thread().enable_all().build() else {
            return;
        };
        if runtime.block_on(async { timeout(BLOCKING_TIMEOUT, self.send()).await.is_err() }) {
            old.background().give_up();
        }
        runtime.shutdown_background();
    }
}
