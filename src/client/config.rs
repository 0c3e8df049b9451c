//! What a client is built from.

/// Where the service is, and how to be let in.
#[derive(Clone, Default)]
pub struct Config {
    /// The nodes, separated by commas. Without a scheme, `http://` is meant.
    pub urls: String,
    /// A bearer token.
    pub token: Option<String>,
    /// A certificate authority to trust for `https://`, in place of the system's.
    pub ca_pem: Option<Vec<u8>>,
}
