//! [`Client`], through which a program reaches everything else here.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    acquire::{Options, acquire},
    calls,
    config::Config,
    error::Error,
    events::Events,
    guard::Guard,
    held::Held,
    placement::survives_in_path,
    transport::{Patience, Transport},
};
use crate::{
    api::{
        Code, EventParams, HistoryPage, HistoryParams, Holder, InspectParams, ListParams, LockPage,
        LockState,
    },
    lock::{Key, Lease},
};

/// A connection pool to one or more nodes of one service. Clones share it.
#[derive(Clone)]
pub struct Client {
    transport: Arc<Transport>,
}

impl Client {
    /// A client with no token for the nodes at `urls`, separated by commas.
    pub fn new(urls: &str) -> Result<Self, Error> {
        Self::with_config(Config {
            urls: urls.into(),
            ..Config::default()
        })
    }

    /// A client with a token or a private certificate authority.
    ///
    /// ```
    /// use latchd::client::{Client, Config};
    ///
    /// let config = Config { urls: "localhost:7340".into(), token: Some("s3cret".into()), ca_pem: None };
    /// assert!(Client::with_config(config).is_ok());
    /// ```
    pub fn with_config(config: Config) -> Result<Self, Error> {
        Ok(Self {
            transport: Arc::new(Transport::new(config)?),
        })
    }

    /// Takes every one of `keys`, and keeps them until the guard is released or dropped.
    pub async fn lock(
        &self,
        keys: impl IntoIterator<Item: AsRef<str>>,
        options: Options,
    ) -> Result<Guard, Error> {
        let ttl = options.ttl;
        let held = self.acquire(keys, options, |_, _| {}).await?;
        self.guard(held, ttl).await
    }

    /// Takes every one of `keys` for one term. Nothing renews or releases it; see [`Client::lock`].
    ///
    /// While it waits, `on_wait` is told about once a second which key is in the way, and who
    /// has it. Dropping the future leaves the queue.
    pub async fn acquire(
        &self,
        keys: impl IntoIterator<Item: AsRef<str>>,
        options: Options,
        on_wait: impl FnMut(&Key, &[Holder]),
    ) -> Result<Held, Error> {
        let parsed = keys.into_iter().map(|key| key.as_ref().parse());
        let keys: Arc<[Key]> = parsed.collect::<Result<_, _>>()?;
        acquire(&self.transport, &keys, options, on_wait).await
    }

    /// Looks after a lease from [`Client::acquire`], renewing it for `ttl` at a time.
    pub async fn guard(&self, held: Held, ttl: Option<Duration>) -> Result<Guard, Error> {
        Guard::new(&self.transport, held, ttl).await
    }

    /// Renews a lease that another process holds, and reports its loss, but never releases it.
    #[cfg(feature = "server")]
    pub(crate) async fn guard_borrowed(
        &self,
        keys: &[Key],
        lease: &Lease,
        ttl: Duration,
    ) -> Result<Guard, Error> {
        Guard::borrowed(&self.transport, keys, lease, ttl).await
    }

    /// Leaves `lease` at least `ttl` on `keys`, or by default its last one.
    pub async fn renew(
        &self,
        keys: &[Key],
        lease: &Lease,
        ttl: Option<Duration>,
    ) -> Result<Held, Error> {
        calls::renew(&self.transport, keys, lease, ttl, Patience::default()).await
    }

    /// Gives `keys` back. With `lift_min_hold` they are free at once, whatever `min_hold` was.
    pub async fn release(
        &self,
        keys: &[Key],
        lease: &Lease,
        lift_min_hold: bool,
    ) -> Result<(), Error> {
        calls::release(&self.transport, keys, lease, lift_min_hold).await
    }

    /// Ends the holder of `key` that has `fence`. It needs the role `admin`.
    pub async fn force(&self, key: &Key, fence: u64) -> Result<(), Error> {
        self.force_with(key, Some(fence), None).await
    }

    /// Like [`Client::force`], with a `reason` for the holder and the history. With no `fence` it
    /// ends everyone who holds `key` now, each by their fence, so that no retry can end a successor.
    pub async fn force_with(
        &self,
        key: &Key,
        fence: Option<u64>,
        reason: Option<&str>,
    ) -> Result<(), Error> {
        if let Some(fence) = fence {
            return calls::force(&self.transport, key, fence, reason).await;
        }
        for holder in self.inspect(key).await?.holders {
            match calls::force(&self.transport, key, holder.fence, reason).await {
                // It has let go meanwhile.
                Err(error) if error.code() == Some(Code::NotHeld) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Who holds `key`, and how many wait for it.
    pub async fn inspect(&self, key: &Key) -> Result<LockState, Error> {
        self.inspect_with(key, &InspectParams::default()).await
    }

    /// Like [`Client::inspect`], and it can also show who waits.
    pub async fn inspect_with(
        &self,
        key: &Key,
        params: &InspectParams,
    ) -> Result<LockState, Error> {
        match calls::inspect(&self.transport, key, params).await {
            // That route has the key in its path. A stream has it in its query, and opens with the same state.
            Err(error) if !survives_in_path(key) => self.first_state(key).await.ok_or(error),
            outcome => outcome,
        }
    }

    /// One page of the taken keys.
    pub async fn list(&self, params: &ListParams) -> Result<LockPage, Error> {
        calls::list(&self.transport, params).await
    }

    /// One page of the leases that have ended, the latest first.
    pub async fn history(&self, params: &HistoryParams) -> Result<HistoryPage, Error> {
        calls::history(&self.transport, params).await
    }

    /// Follows a key, a prefix or everything. No event after this returns is missed in silence.
    pub async fn watch(&self, params: EventParams) -> Result<Events, Error> {
        Events::open(&self.transport, params, Patience::default()).await
    }

    /// Resolves once the releases of dropped guards and cancelled acquires have been answered, or
    /// have failed. A program that ends without this makes them one at a time.
    pub async fn flush(&self) {
        self.transport.background().finished().await;
    }

    async fn first_state(&self, key: &Key) -> Option<LockState> {
        let params = EventParams {
            key: Some(key.clone()),
            prefix: None,
        };
        let one_round = Patience {
            overall: Duration::ZERO,
            ..Patience::default()
        };
        let mut events = Events::open(&self.transport, params, one_round)
            .await
            .ok()?;
        let first = timeout(one_round.each, events.next()).await.ok()?;
        first.ok()?.state().filter(|state| state.key == *key)
    }
}
