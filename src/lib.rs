//! A fair, fenced, distributed lock service over plain HTTP.
//!
//! Programs that take locks need only [`client`], and the types of [`api`] and [`lock`] that it
//! names. The rest is the server, public for the binary and its tests, and free to change.
//!
//! With `default-features = false` the server is left out.

pub mod api;
pub mod awake;
#[cfg(feature = "server")]
pub mod cli;
pub mod client;
#[cfg(feature = "server")]
pub mod http;
pub mod lock;
#[cfg(feature = "server")]
pub mod service;
#[cfg(feature = "server")]
pub mod store;
pub mod timing;
