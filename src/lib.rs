//! A fair, fenced, distributed lock service over plain HTTP.
//!
//! Programs that take locks need only [`client`], and the types of [`api`] and [`lock`] that it
//! names. The rest is the server, public for the binary and its tests, and free to change.

pub mod api;
pub mod cli;
pub mod client;
pub mod http;
pub mod lock;
pub mod service;
pub mod store;
pub mod timing;
