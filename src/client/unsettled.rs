//! An acquire that is on its way, and that nobody else could release.

use std::{pin::Pin, sync::Arc, time::Duration};

use tokio::{runtime::Handle, time::timeout};

use super::{
    calls,
    error::Error,
    held::Held,
    transport::{Patience, Transport},
};
use crate::{
    api::AcquireParams,
    lock::{Key, Lease},
};

type Request = Pin<Box<dyn Future<Output = Result<Held, Error>> + Send>>;

/// A release can overtake the acquire that it should undo, and hanging up can come too late. So if
/// this is dropped, its request goes on in the background, and the lease is released after it.
pub struct Unsettled<'a> {
    request: Option<Request>,
    transport: &'a Arc<Transport>,
    keys: &'a Arc<[Key]>,
    lease: &'a Lease,
    time_limit: Duration,
}

impl<'a> Unsettled<'a> {
    pub fn new(
        transport: &'a Arc<Transport>,
        keys: &'a Arc<[Key]>,
        lease: &'a Lease,
        params: AcquireParams,
        patience: Patience,
    ) -> Self {
        let owned = (transport.clone(), keys.clone());
        let request = async move { calls::acquire(&owned.0, &owned.1, params, patience).await };
        Self {
            request: Some(Box::pin(request)),
            transport,
            keys,
            lease,
            time_limit: patience.each,
        }
    }

    pub async fn settle(mut self) -> Result<Held, Error> {
        let outcome = self.request.as_mut().expect("it settles once").await;
        self.request = None;
        outcome
    }
}

impl Drop for Unsettled<'_> {
    fn drop(&mut self) {
        let (Some(request), Ok(runtime)) = (self.request.take(), Handle::try_current()) else {
            return;
        };
        let (transport, keys) = (self.transport.clone(), self.keys.clone());
        let (lease, time_limit) = (self.lease.clone(), self.time_limit);
        let running = transport.background().begin();
        runtime.spawn(async move {
            timeout(time_limit, request).await.ok();
            calls::release(&transport, &keys, &lease, true).await.ok();
            drop(running);
        });
    }
}
