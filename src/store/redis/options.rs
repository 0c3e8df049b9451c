//! The flags for Redis.

use std::path::PathBuf;

use crate::store::net::{Tls, Trust};

/// The settings for Redis that its URL does not carry.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Redis")]
pub struct RedisOptions {
    /// Starts the name of every Redis key and channel. Nodes share locks only if they share it
    #[arg(
        long,
        env = "LATCHD_REDIS_PREFIX",
        default_value = "latchd",
        value_name = "TEXT"
    )]
    pub redis_prefix: String,
    /// A file with the password for Redis. It is read at each connect, so it can be rotated
    #[arg(long, env = "LATCHD_REDIS_PASSWORD_FILE", value_name = "FILE")]
    pub redis_password_file: Option<PathBuf>,
    /// Trust this PEM authority or self-signed certificate for `rediss://`, and not the system's
    #[arg(long, env = "LATCHD_REDIS_CA", value_name = "FILE")]
    pub redis_ca: Option<PathBuf>,
    /// Encrypt, but take any certificate from Redis
    #[arg(long, env = "LATCHD_REDIS_INSECURE", value_parser = clap::builder::BoolishValueParser::new())]
    pub redis_insecure: bool,
    /// Show this PEM client certificate to Redis
    #[arg(
        long,
        env = "LATCHD_REDIS_CERT",
        value_name = "FILE",
        requires = "redis_key"
    )]
    pub redis_cert: Option<PathBuf>,
    /// The PEM key of that certificate
    #[arg(
        long,
        env = "LATCHD_REDIS_KEY",
        value_name = "FILE",
        requires = "redis_cert"
    )]
    pub redis_key: Option<PathBuf>,
}

impl RedisOptions {
    pub(super) fn tls(&self) -> Result<Tls, String> {
        let tls = Tls::trusting(match &self.redis_ca {
            Some(_) if self.redis_insecure => {
                return Err(
                    "`--redis-insecure` contradicts `--redis-ca`; give one or the other".into(),
                );
            }
            Some(path) => Trust::file(path)?,
            None if self.redis_insecure => Trust::Anyone,
            None => Trust::system(),
        });
        match self.redis_cert.as_ref().zip(self.redis_key.as_ref()) {
            Some((cert, key)) => tls.with_identity(cert, key),
            None => Ok(tls),
        }
    }
}
