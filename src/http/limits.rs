//! The flags that bound what clients can make the server hold.

use std::time::Duration;

use crate::api::Span;

/// Limits on what clients can make the server hold.
#[derive(Debug, Clone, clap::Args)]
#[group(id = "http-limits")]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// The largest request body, in bytes
    #[arg(long, env = "LATCHD_MAX_BODY", default_value_t = 1 << 20, value_name = "BYTES")]
    pub max_body: u32,
    /// The most connections. The last tenth are kept for renewals and releases. It is lowered to fit `ulimit -n`
    #[arg(
        long,
        env = "LATCHD_MAX_CONNECTIONS",
        default_value_t = 150_000,
        value_name = "N"
    )]
    pub max_connections: usize,
    /// How long a connection can idle between requests. The default outlasts cloud balancers
    #[arg(long, env = "LATCHD_IDLE_TIMEOUT", default_value = "620s", value_name = "DURATION", value_parser = timeout)]
    pub idle_timeout: Duration,
    /// How long a client has for a request's headers, from their first byte or from connecting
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
