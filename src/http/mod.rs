//! The HTTP server: it parses, authorises and replies, and has no lock logic.
//!
//! A request goes from `server` through `middleware` to the `router`. That picks a handler in
//! `routes` or `pages`, whose arguments the `extractors` fill in.

mod access;
mod app;
mod base_path;
mod effort;
mod extractors;
mod failure;
mod limits;
mod metrics;
mod middleware;
mod operation;
mod pages;
mod raw_params;
mod router;
mod routes;
mod server;
mod tokens;
mod view;

pub use self::{
    access::Access, app::App, base_path::BasePath, limits::Limits, raw_params::RawParams,
    routes::document, server::serve, tokens::Tokens,
};
