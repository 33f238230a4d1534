use lockstile::backend::Credentials;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// A private CA, and one certificate from it that serves both servers and clients.
pub struct Pki {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

impl Pki {
    pub fn new() -> Self {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "test CA");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
        Self { ca: ca.pem(), certificate: leaf.signed_by(&key, &ca).unwrap().pem(), key: key.serialize_pem() }
    }

    pub fn credentials(&self) -> Credentials {
        Credentials {
            ca: Some(self.ca.clone()),
            certificate: Some(self.certificate.clone()),
            private_key: Some(self.key.clone()),
            ..Credentials::default()
        }
    }
}
