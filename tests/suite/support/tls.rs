//! A private certificate authority, and a certificate for loopback.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

/// The paths of PEM files.
pub struct Certificates {
    pub ca: String,
    pub cert: String,
    pub key: String,
    _folder: TempDir,
}

pub fn certificates() -> Certificates {
    certificates_for("127.0.0.1")
}

pub fn certificates_for(host: &str) -> Certificates {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert = CertificateParams::new([host.to_string()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    save_all(authority.pem(), cert.pem(), &key)
}

/// Its own authority, as `openssl req -x509` makes it.
pub fn self_signed(last_year: i32) -> Certificates {
    let mut params = CertificateParams::new(["127.0.0.1".to_string()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let key = KeyPair::generate().unwrap();
    let pem = params.self_signed(&key).unwrap().pem();
    save_all(pem.clone(), pem, &key)
}

/// Starts TLS to loopback on `socket`, trusting the authority in the file `ca`.
pub async fn handshake(socket: TcpStream, ca: &str) -> TlsStream<TcpStream> {
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(ca).unwrap())
        .unwrap();
    let config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector = TlsConnector::from(Arc::new(config));
    let connecting = connector.connect("127.0.0.1".try_into().unwrap(), socket);
    connecting.await.unwrap()
}

fn save_all(ca: String, cert: String, key: &KeyPair) -> Certificates {
    let folder = TempDir::new().unwrap();
    let save = |name: &str, pem: String| {
        let path = folder.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.display().to_string()
    };
    Certificates {
        ca: save("ca.pem", ca),
        cert: save("cert.pem", cert),
        key: save("key.pem", key.serialize_pem()),
        _folder: folder,
    }
}
