//! The HTTP server: it parses, authorises and replies, and has no lock logic.

mod access;
mod bare_errors;
mod dashboard;
mod events;
mod front;
mod input;
mod locks;
mod metrics;
mod openapi;
pub mod params;
mod probes;
mod problem;
mod reads;
mod server;
mod sets;
mod swagger;
mod tokens;
mod view;

use std::{sync::Arc, time::Duration};

use axum::{Router, routing::any};
use tokio::sync::Semaphore;

pub use self::{access::Access, openapi::document, server::serve, tokens::Tokens};
use self::{metrics::Metrics, problem::Failure};
use crate::{
    api::{Code, Span},
    service::Service,
};

/// Limits on what clients can make the server hold.
#[derive(Debug, Clone, clap::Args)]
#[group(id = "http-limits")]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// The largest request body, in bytes
    #[arg(long, env = "LATCHD_MAX_BODY", default_value_t = 1 << 20, value_name = "BYTES")]
    pub max_body: u32,
    /// The most event streams on this node
    #[arg(
        long,
        env = "LATCHD_MAX_STREAMS",
        default_value_t = 10_000,
        value_name = "N"
    )]
    pub max_streams: usize,
    /// The most connections. The last tenth are kept for renewals and releases. It is lowered to fit `ulimit -n`
    #[arg(
        long,
        env = "LATCHD_MAX_CONNECTIONS",
        default_value_t = 150_000,
        value_name = "N"
    )]
    pub max_connections: usize,
    /// How long a client has for a request's headers, and so how long a connection can idle
    #[arg(long, env = "LATCHD_HEADER_TIMEOUT", default_value = "15s", value_name = "DURATION", value_parser = timeout)]
    pub header_timeout: Duration,
    /// How long a client has for a request's body
    #[arg(long, env = "LATCHD_BODY_TIMEOUT", default_value = "10s", value_name = "DURATION", value_parser = timeout)]
    pub body_timeout: Duration,
}

fn timeout(text: &str) -> Result<Duration, String> {
    let Span(duration) = text.parse().map_err(|error| format!("{error}"))?;
    let sensible = (Duration::from_millis(1)..=Duration::from_secs(86_400)).contains(&duration);
    if sensible {
        Ok(duration)
    } else {
        Err("a timeout is between 1ms and 1d".into())
    }
}

/// What the handlers share.
pub struct App {
    service: Service,
    access: Access,
    limits: Limits,
    metrics: Metrics,
    /// One permit for each byte of the large bodies that are being read.
    body_bytes: Semaphore,
    /// One permit for each body that is being read, since HTTP/2 has many on one connection.
    bodies: Semaphore,
}

impl App {
    /// The HTTP side of `service`.
    pub fn new(service: Service, access: Access, limits: Limits) -> Arc<Self> {
        let body_bytes = Semaphore::new(32 * limits.max_body.max(1 << 20) as usize);
        let bodies = Semaphore::new(limits.max_connections.min(Semaphore::MAX_PERMITS));
        Arc::new(Self {
            metrics: Metrics::new(&service),
            service,
            access,
            limits,
            body_bytes,
            bodies,
        })
    }

    /// Who may do what.
    pub fn access(&self) -> &Access {
        &self.access
    }

    fn router(self: &Arc<Self>) -> Router {
        let no_key = || async { Failure::invalid("the key is empty; put one after `/locks/`") };
        let no_route = || async {
            Failure::new(
                Code::NotFound,
                "no such route; locks are at `/locks/{key}`, and `/docs` has the rest",
            )
        };
        let no_method = || async {
            Failure::new(
                Code::MethodNotAllowed,
                "this route does not take that method; see `Allow`",
            )
        };
        openapi::routes()
            .merge(swagger::routes())
            .merge(dashboard::routes())
            .route("/locks/", any(no_key))
            .fallback(no_route)
            .method_not_allowed_fallback(no_method)
            .with_state(self.clone())
    }
}
