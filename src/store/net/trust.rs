//! Which certificates of a store's server are believed.

use std::{path::Path, sync::Arc};

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

#[derive(Debug)]
pub enum Trust {
    Anyone,
    Authorities {
        roots: RootCertStore,
        /// Those of the file, any of which the server may also show as its own.
        given: Vec<CertificateDer<'static>>,
    },
}

/// Checks one server, whose certificate must have one of `names`, if there are such.
#[derive(Debug)]
pub struct Verifier {
    pub trust: Arc<Trust>,
    pub names: Option<Vec<ServerName<'static>>>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn system() -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Self::Authorities {
            roots,
            given: Vec::new(),
        }
    }

    pub fn file(path: &Path) -> Result<Self, String> {
        let (mut roots, given) = (RootCertStore::empty(), read_certificates(path)?);
        roots.add_parsable_certificates(given.iter().cloned());
        Ok(Self::Authorities { roots, given })
    }
}

pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(all) if all.is_empty() => Err(format!("{} has no PEM certificate", path.display())),
        Ok(all) => Ok(all),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Trust::Authorities { roots, given } = &*self.trust else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(shown)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // OpenSSL marks a self-signed certificate as an authority, which webpki refuses from
            // a server under this heading. It has checked the dates by then.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if given.contains(shown) => {
            }
            outcome => outcome?,
        }
        let Some(names) = &self.names else {
            return Ok(ServerCertVerified::assertion());
        };
        let checks = names.iter().map(|name| verify_server_name(&parsed, name));
        checks
            .reduce(Result::or)
            .unwrap_or(Err(CertificateError::NotValidForName.into()))?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match *self.trust {
            // webpki cannot even parse some certificates, such as those of X.509 version 1.
            Trust::Anyone => Ok(HandshakeSignatureValid::assertion()),
            _ => crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match *self.trust {
            Trust::Anyone => Ok(HandshakeSignatureValid::assertion()),
            _ => crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
