//! A client for latchd, with safe retries and failover between nodes.
//!
//! [`Client::lock`] returns a [`Guard`], which renews itself, says when the lock is lost, and
//! releases it when dropped.
//!
//! ```no_run
//! use std::time::Duration;
//! use latchd::client::{Client, Options};
//!
//! # async fn ship(order: u32, fence: Option<u64>) {}
//! # async fn example() -> Result<(), latchd::client::Error> {
//! let client = Client::new("http://a.example:7340,http://b.example:7340")?;
//! let options = Options { wait: Some(Duration::from_secs(10)), ..Options::default() };
//! let guard = client.lock(["orders/42"], options).await?;
//! tokio::select! {
//!     () = ship(42, guard.fence()) => {}
//!     loss = guard.lost() => eprintln!("stopped early: {loss}"),
//! }
//! guard.release().await
//! # }
//! ```

mod acquire;
mod events;
mod guard;
mod transport;

use std::{sync::Arc, time::Duration};

use reqwest::Method;
use tokio::time::Instant;

use self::transport::{Patience, Transport};
pub use self::{
    acquire::{Held, Options},
    events::{Event, Events},
    guard::{Guard, Loss},
    transport::Config,
};
use crate::{
    api::{self, Code, ListParams, LockPage, LockState, Problem, ReleaseParams, RenewParams, Span},
    lock::{Invalid, Key, Lease},
};

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An argument is wrong. Nothing was sent.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The service said no.
    #[error("{}", .0.detail)]
    Refused(Box<Problem>),
    /// No node gave a definite answer in time, so the outcome is unknown.
    #[error("{}: {cause}", if code.is_some() { "no node could serve the request" } else { "no node answered" })]
    Unavailable {
        /// What came of each node's last try.
        cause: String,
        /// The name of a 429 or a 503, if some node sent one.
        code: Option<Code>,
    },
}

impl Error {
    /// The service's name for the error, if it gave one.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(problem) => Some(problem.code),
            Self::Unavailable { code, .. } => *code,
            Self::Invalid(_) => None,
        }
    }
}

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

    /// Leaves `lease` at least `ttl` on `keys`, or by default its last one.
    pub async fn renew(
        &self,
        keys: &[Key],
        lease: &Lease,
        ttl: Option<Duration>,
    ) -> Result<Held, Error> {
        self.renew_within(keys, lease, ttl, Patience::default())
            .await
    }

    /// Gives `keys` back. With `lift_min_hold` they are free at once, whatever `min_hold` was.
    pub async fn release(
        &self,
        keys: &[Key],
        lease: &Lease,
        lift_min_hold: bool,
    ) -> Result<(), Error> {
        let min_hold = lift_min_hold.then_some(Span(Duration::ZERO));
        self.delete(
            keys,
            ReleaseParams {
                lease: Some(lease.clone()),
                min_hold,
                ..Default::default()
            },
        )
        .await
    }

    /// Ends the holder of `key` that has `fence`. It needs the role `admin`.
    pub async fn force(&self, key: &Key, fence: u64) -> Result<(), Error> {
        let params = ReleaseParams {
            force: Some(true),
            fence: Some(fence),
            ..Default::default()
        };
        self.delete(std::slice::from_ref(key), params).await
    }

    /// Who holds `key`, and how many wait for it.
    pub async fn inspect(&self, key: &Key) -> Result<LockState, Error> {
        let mut path = String::new();
        api::push_lock_path(&mut path, key);
        self.transport
            .send(Method::GET, &path, Patience::default(), |request| request)
            .await?
            .json()
    }

    /// One page of the taken keys.
    pub async fn list(&self, params: &ListParams) -> Result<LockPage, Error> {
        self.transport
            .send(Method::GET, "/locks", Patience::default(), |request| {
                request.query(params)
            })
            .await?
            .json()
    }

    async fn renew_within(
        &self,
        keys: &[Key],
        lease: &Lease,
        ttl: Option<Duration>,
        patience: Patience,
    ) -> Result<Held, Error> {
        let params = RenewParams {
            lease: lease.clone(),
            ttl: ttl.map(Span),
        };
        Held::from_reply(
            keys,
            &self
                .transport
                .send_for(keys, Method::PATCH, patience, &params)
                .await?,
        )
    }

    async fn delete(&self, keys: &[Key], params: ReleaseParams) -> Result<(), Error> {
        let reply = self
            .transport
            .send_for(keys, Method::DELETE, Patience::default(), &params)
            .await?;
        // After a try whose outcome is unknown, "not held" is what success looks like.
        reply.check().or_else(|error| {
            if reply.repeated && error.code() == Some(Code::NotHeld) {
                Ok(())
            } else {
                Err(error)
            }
        })
    }
}

/// `duration` from now, or a time too far off to matter.
fn after(duration: Duration) -> Instant {
    Instant::now() + duration.min(Duration::from_secs(100 * 365 * 86_400))
}
