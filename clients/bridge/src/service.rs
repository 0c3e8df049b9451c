//! The service that a host's client talks to.

use std::sync::Arc;

use latchd::{
    client::{Client, Config},
    lock::{Invalid, Owner},
};

const DEFAULT_URL: &str = "http://127.0.0.1:7340";

/// A client, and who it says that it is.
#[derive(Clone)]
pub struct Service {
    pub(crate) client: Client,
    /// For the locks that are given none.
    pub(crate) owner: Option<Owner>,
    origin: Arc<(Config, String)>,
}

impl Service {
    /// An empty setting is an unset one. `ca` is PEM, or the path of a file of it.
    pub fn new(url: &str, token: &str, ca: &str, host_name: &str) -> Result<Self, Invalid> {
        let config = Config {
            urls: if url.is_empty() { DEFAULT_URL } else { url }.into(),
            token: Some(token.into()),
            ca_pem: (!ca.is_empty()).then(|| read_pem(ca)).transpose()?,
        };
        Self::connect(Arc::new((config, host_name.into())))
    }

    /// The same for a forked child, which must not use its parent's connections.
    pub fn reconnected(&self) -> Result<Self, Invalid> {
        Self::connect(self.origin.clone())
    }

    fn connect(origin: Arc<(Config, String)>) -> Result<Self, Invalid> {
        let (config, host_name) = &*origin;
        let client = Client::with_config(config.clone());
        Ok(Self {
            client: client.map_err(|error| Invalid(error.to_string()))?,
            owner: format!("{host_name}:{}", std::process::id()).parse().ok(),
            origin,
        })
    }
}

fn read_pem(ca: &str) -> Result<Vec<u8>, Invalid> {
    if ca.contains("-----BEGIN") {
        return Ok(ca.into());
    }
    std::fs::read(ca).map_err(|error| Invalid(format!("cannot read {ca}: {error}")))
}
