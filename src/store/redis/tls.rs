//! The TLS handshake with Redis.

use std::{io, sync::Arc};

use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore,
    client::{Resumption, WantsClientCert},
    crypto::aws_lc_rs,
    pki_types::{PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    options::RedisOptions,
    trust::{Trust, Verifier, read_certificates},
};
use crate::timing::REPLY_TIMEOUT;

pub struct Tls {
    config: ClientConfig,
    trust: Arc<Trust>,
}

impl Tls {
    pub fn new(options: &RedisOptions) -> Result<Self, String> {
        let trust = match &options.redis_ca {
            Some(_) if options.redis_insecure => {
                return Err(
                    "`--redis-insecure` contradicts `--redis-ca`; give one or the other".into(),
                );
            }
            Some(path) => Trust::file(path)?,
            None if options.redis_insecure => Trust::Anyone,
            None => Trust::system(),
        };
        let mut tls = Self::trusting(trust);
        if let Some((cert, key)) = options.redis_cert.as_ref().zip(options.redis_key.as_ref()) {
            let key = PrivateKeyDer::from_pem_file(key)
                .map_err(|error| format!("cannot read {}: {error}", key.display()))?;
            tls.config = builder()
                .with_client_auth_cert(read_certificates(cert)?, key)
                .map_err(|error| {
                    format!("`--redis-cert` and `--redis-key` do not make a pair: {error}")
                })?;
        }
        Ok(tls)
    }

    pub fn trusting(trust: Trust) -> Self {
        Self {
            config: builder().with_no_client_auth(),
            trust: Arc::new(trust),
        }
    }

    /// The server's certificate must name one of `hosts`.
    pub async fn handshake(
        &self,
        stream: TcpStream,
        hosts: &[&str],
    ) -> io::Result<TlsStream<TcpStream>> {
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
            names,
            algorithms: config.crypto_provider().signature_verification_algorithms,
        };
        config
            .dangerous()
            .set_certificate_verifier(Arc::new(verifier));
        let handshake = TlsConnector::from(Arc::new(config)).connect(asked_for, stream);
        // TLS 1.2 takes two round trips.
        timeout(2 * REPLY_TIMEOUT, handshake).await?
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
