//! The addon behind `lib/native.ts`. The engine's thread never waits for the event loop.

use std::{collections::HashMap, sync::Arc};

use latchd_bridge::{Engine, Job, Mailbox};
use napi::{
    Error, Result, bindgen_prelude::Function,
    threadsafe_function::ThreadsafeFunctionCallMode::NonBlocking,
};
use napi_derive::napi;

// A lock is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A client's connections.
#[napi]
pub struct Service(latchd_bridge::Service);

#[napi]
impl Service {
    /// An empty setting is an unset one.
    #[napi(constructor)]
    pub fn new(url: String, token: String, ca: String, host_name: String) -> Result<Self> {
        let service = latchd_bridge::Service::new(&url, &token, &ca, &host_name);
        service
            .map(Self)
            .map_err(|invalid| Error::from_reason(invalid.0))
    }
}

/// The jobs of one JavaScript thread. It is dropped when a worker is terminated, which ends them.
#[napi]
pub struct Port {
    /// By the id that their answers carry, since an object for each would cost more than its lock.
    jobs: HashMap<u32, Job>,
    mailbox: Arc<Mailbox>,
    engine: Engine,
}

#[napi]
impl Port {
    /// `ring` is called when there is something to take. It does not keep the process alive.
    #[napi(constructor)]
    pub fn new(ring: Function<(), ()>) -> Result<Self> {
        let ring = ring.build_threadsafe_function().weak::<true>().build()?;
        Ok(Self {
            jobs: HashMap::new(),
            mailbox: Mailbox::new(move || _ = ring.call((), NonBlocking)),
            engine: Engine::new()?,
        })
    }

    /// The answers so far, in JSON.
    #[napi]
    pub fn take(&self) -> String {
        self.mailbox.take()
    }

    /// Starts a job.
    #[napi]
    pub fn start(&mut self, id: u32, service: &Service, request: String) {
        let reply = self.mailbox.address(id.into());
        let job = self.engine.start(&service.0, request, reply);
        self.jobs.insert(id, job);
    }

    /// Takes a job's next step.
    #[napi]
    pub fn advance(&self, id: u32) {
        if let Some(job) = self.jobs.get(&id) {
            job.advance(self.mailbox.address(id.into()));
        }
    }

    /// Sets off the jobs that were started or advanced.
    #[napi]
    pub fn send(&self) {
        self.engine.send();
    }

    /// The failure in JSON, if the job's lock is lost.
    #[napi]
    pub fn loss(&self, id: u32) -> Option<String> {
        self.jobs.get(&id)?.loss()
    }

    /// Ends a job whose lock has not been used.
    #[napi]
    pub fn cancel(&mut self, id: u32) {
        if let Some(job) = self.jobs.remove(&id) {
            job.cancel();
        }
    }

    /// Ends a job.
    #[napi]
    pub fn close(&mut self, id: u32) {
        self.jobs.remove(&id);
    }

    /// Ends every job, and blocks until their locks are released.
    #[napi]
    pub fn shut_down(&self) {
        self.engine.close();
    }
}
