//! The thread that runs the client.

use std::{
    io, thread,
    time::{Duration, Instant},
};

use tokio::{
    runtime::{Builder, Handle},
    sync::{oneshot, watch},
};

use crate::{job::Job, mailbox::Address, service::Service, tasks};

/// How long the last releases can hold up a host that is ending.
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// Runs jobs until it is closed or dropped.
pub struct Engine {
    runtime: Handle,
    /// Each job has a receiver until it has left nothing behind.
    closing: watch::Sender<bool>,
    _keeps_thread_running: oneshot::Sender<()>,
}

impl Engine {
    /// Starts the thread.
    pub fn new() -> io::Result<Self> {
        // New jobs go first, so that all of them have made their calls when a batch leaves.
        let runtime = Builder::new_current_thread()
            .global_queue_interval(1)
            .enable_all()
            .build()?;
        let (running, dropped) = oneshot::channel();
        let engine = Self {
            runtime: runtime.handle().clone(),
            closing: watch::Sender::new(false),
            _keeps_thread_running: running,
        };
        let thread = thread::Builder::new().name("latchd".into());
        thread.spawn(move || runtime.block_on(dropped))?;
        Ok(engine)
    }

    /// Starts on `request`. Its first answer goes to `reply`.
    pub fn start(&self, service: &Service, request: String, reply: Address) -> Job {
        let (job, orders) = Job::new();
        let task = tasks::run(
            service.clone(),
            request,
            reply,
            orders,
            self.closing.subscribe(),
        );
        self.runtime.spawn(task);
        job
    }

    /// Ends every job, and blocks until their locks are released.
    pub fn close(&self) {
        if self.closing.send_replace(true) {
            return;
        }
        let give_up = Instant::now() + CLOSING_TIME;
        while !self.closing.is_closed() && Instant::now() < give_up {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.close();
    }
}
