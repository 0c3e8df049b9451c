//! A fair, fenced, distributed lock service over plain HTTP.

pub mod api;
pub mod cli;
pub mod http;
pub mod lock;
pub mod service;
pub mod store;
