//! A private certificate authority, and a certificate for loopback.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// The paths of PEM files.
pub struct Certificates {
    pub ca: String,
    pub cert: String,
    pub key: String,
    _folder: TempDir,
}

pub fn certificates() -> Certificates {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert = CertificateParams::new(["127.0.0.1".to_string()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();

    let folder = TempDir::new().unwrap();
    let save = |name: &str, pem: String| {
        let path = folder.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.display().to_string()
    };
    Certificates {
        ca: save("ca.pem", authority.pem()),
        cert: save("cert.pem", cert.pem()),
        key: save("key.pem", key.serialize_pem()),
        _folder: folder,
    }
}
