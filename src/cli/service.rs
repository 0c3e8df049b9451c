//! The options that say how to reach the service.

use std::path::{Path, PathBuf};

use super::exit::Exit;
use crate::client::{Client, Config};

/// How to reach the service.
#[derive(clap::Args)]
#[command(next_help_heading = "Service")]
pub struct ServiceOptions {
    /// The service. Give several nodes, separated by commas, for failover
    #[arg(
        long,
        env = "LATCHD_URL",
        hide_env_values = true,
        default_value = "http://127.0.0.1:7340"
    )]
    url: String,
    /// A bearer token. Prefer the variable, since other users can see a command line
    #[arg(
        long,
        env = "LATCHD_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true,
        value_name = "SECRET"
    )]
    token: Option<String>,
    /// Trust this PEM certificate authority for https://, and not the system's
    #[arg(long, env = "LATCHD_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl ServiceOptions {
    pub fn client(&self) -> Result<Client, Exit> {
        let config = Config {
            urls: self.url.clone(),
            token: self.token.clone(),
            ca_pem: self.ca.as_deref().map(read).transpose()?,
        };
        Ok(Client::with_config(config)?)
    }
}

fn read(path: &Path) -> Result<Vec<u8>, Exit> {
    std::fs::read(path)
        .map_err(|error| Exit::usage(format!("cannot read {}: {error}", path.display())))
}
