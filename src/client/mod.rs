//! A client for latchd, with safe retries and failover between nodes.
//!
//! [`Client::lock`] returns a [`Guard`], which renews itself, says when the lock is lost, and
//! releases it when dropped. Calls that are made together share a request, so use one [`Client`] and its clones.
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
mod attempt;
mod background;
mod batch;
mod batcher;
mod calls;
mod clock;
mod config;
mod error;
mod events;
mod guard;
mod handle;
mod held;
mod loss;
mod node;
mod placement;
mod releaser;
mod renewals;
mod reply;
mod transport;
mod unsettled;

#[cfg(feature = "server")]
pub(crate) use self::clock::LONGEST_SLEEP;
pub use self::{
    acquire::Options,
    clock::Moment,
    config::Config,
    error::Error,
    events::{Event, Events},
    guard::Guard,
    handle::Client,
    held::Held,
    loss::{Ending, Loss},
};
