//! The state of the router.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::{access::Access, base_path::BasePath, limits::Limits, metrics::Metrics};
use crate::service::{Pace, Service};

/// How many bodies of the largest size can be arriving at once.
const LARGEST_BODIES: usize = 32;

/// What the handlers share.
pub struct App {
    pub(super) service: Service,
    pub(super) access: Access,
    pub(super) limits: Limits,
    pub(super) base_path: BasePath,
    pub(super) metrics: Metrics,
    /// One permit for each byte of the large bodies that are being read.
    pub(super) body_bytes: Semaphore,
    /// One permit for each body that is being read, since HTTP/2 has many on one connection.
    pub(super) bodies: Semaphore,
    /// Large bodies that may have renewals or releases do not queue behind other long work.
    pub(super) upkeep_pace: Pace,
}

impl App {
    /// The HTTP side of `service`.
    pub fn new(service: Service, access: Access, limits: Limits, base_path: BasePath) -> Arc<Self> {
        let largest_body = limits.max_body.max(1 << 20) as usize;
        Arc::new(Self {
            body_bytes: Semaphore::new(LARGEST_BODIES * largest_body),
            bodies: Semaphore::new(limits.max_connections.min(Semaphore::MAX_PERMITS)),
            upkeep_pace: Pace::default(),
            metrics: Metrics::new(&service),
            service,
            access,
            limits,
            base_path,
        })
    }

    /// Who may do what.
    pub fn access(&self) -> &Access {
        &self.access
    }
}
