//! The thread that runs the client.

use std::{
    io,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tokio::{
    runtime::Builder,
    sync::{oneshot, watch},
};

use crate::{job::Job, mailbox::Address, outbox::Outbox, service::Service, tasks};

/// How long the last releases can hold up a host that is ending.
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// Runs jobs until it is closed or dropped.
pub struct Engine {
    outbox: Arc<Outbox>,
    /// Each job has a receiver until it has left nothing behind.
    closing: watch::Sender<bool>,
    _keeps_thread_running: oneshot::Sender<()>,
}

impl Engine {
    /// Starts the thread.
    pub fn new() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (running, dropped) = oneshot::channel();
        let engine = Self {
            outbox: Arc::default(),
            closing: watch::Sender::new(false),
            _keeps_thread_running: running,
        };
        let outbox = engine.outbox.clone();
        runtime.spawn(async move { outbox.serve().await });

        let thread = thread::Builder::new().name("latchd".into());
        thread.spawn(move || runtime.block_on(dropped))?;
        Ok(engine)
    }

    /// Starts on `request` at the next [`Self::send`]. Its first answer goes to `reply`.
    pub fn start(&self, service: &Service, request: String, reply: Address) -> Job {
        let (job, orders) = Job::new(self.outbox.clone());
        let (service, closing) = (service.clone(), self.closing.subscribe());
        let spawn = move || _ = tokio::spawn(tasks::run(service, request, reply, orders, closing));
        self.outbox.push(spawn);
        job
    }

    /// Sets off every job that was started or advanced since the last time.
    pub fn send(&self) {
        self.outbox.send();
    }

    /// Ends every job, and blocks until their locks are released.
    pub fn close(&self) {
        if self.closing.send_replace(true) {
            return;
        }
        self.send();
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
