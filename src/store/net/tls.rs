//! The TLS handshake with a store's server.

use std::{io, path::Path, sync::Arc};

use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore,
    client::{Resumption, WantsClientCert},
    crypto::aws_lc_rs,
    pki_types::{PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::trust::{Trust, Verifier, read_certificates};
use crate::timing::REPLY_TIMEOUT;

pub struct Tls {
    config: ClientConfig,
    trust: Arc<Trust>,
    checks_name: bool,
}

impl Tls {
    pub fn trusting(trust: Trust) -> Self {
        Self {
            config: builder().with_no_client_auth(),
            trust: Arc::new(trust),
            checks_name: true,
        }
    }

    /// Shows this client certificate.
    pub fn with_identity(self, cert: &Path, key: &Path) -> Result<Self, String> {
        let secret = PrivateKeyDer::from_pem_file(key)
            .map_err(|error| format!("cannot read {}: {error}", key.display()))?;
        let config = builder()
            .with_client_auth_cert(read_certificates(cert)?, secret)
            .map_err(|error| {
                format!(
                    "{} and {} do not make a pair: {error}",
                    cert.display(),
                    key.display()
                )
            })?;
        Ok(Self { config, ..self })
    }

    /// Checks only who has signed the server's certificate.
    pub fn with_any_name(self) -> Self {
        Self {
            checks_name: false,
            ..self
        }
    }

    /// The server's certificate must name one of `hosts`.
    pub async fn handshake(
        &self,
        stream: TcpStream,
        hosts: &[&str],
    ) -> io::Result<TlsStream<TcpStream>> {
        let (config, asked_for) = self.config_for(hosts)?;
        let handshake = TlsConnector::from(Arc::new(config)).connect(asked_for, stream);
        // TLS 1.2 takes two round trips.
        timeout(2 * REPLY_TIMEOUT, handshake).await?
    }

    /// The settings for such a handshake, and the name to ask for in it.
    pub fn config_for(&self, hosts: &[&str]) -> io::Result<(ClientConfig, ServerName<'static>)> {
        let names = hosts
            .iter()
            .map(|host| ServerName::try_from(host.to_string()));
        let names: Vec<_> = names.collect::<Result<_, _>>().map_err(io::Error::other)?;
        // A server that routes by name is told one, even when it is dialled by its address.
        let asked_for = names
            .iter()
            .find(|name| matches!(name, ServerName::DnsName(_)));
        let asked_for = asked_for.unwrap_or(&names[0]).clone();

        let mut config = self.config.clone();
        config.resumption = Resumption::disabled();
        let verifier = Verifier {
            trust: self.trust.clone(),
            names: self.checks_name.then_some(names),
            algorithms: config.crypto_provider().signature_verification_algorithms,
        };
        config
            .dangerous()
            .set_certificate_verifier(Arc::new(verifier));
        Ok((config, asked_for))
    }
}

/// Trusts nobody, until a handshake puts its own [`Verifier`] in.
fn builder() -> ConfigBuilder<ClientConfig, WantsClientCert> {
    ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the default provider has the default versions")
        .with_root_certificates(RootCertStore::empty())
}

/// What TLS itself objected to, if that is what `error` is.
pub fn objection(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}
