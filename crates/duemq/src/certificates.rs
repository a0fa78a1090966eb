//! Reads certificates and keys. Of one that rustls cannot use, it says why, and how to make one that it can.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::{self, CryptoProvider};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{CertificateError, ClientConfig, Error, InconsistentKeys, RootCertStore};

const NEW_KEY: &str = "a key must be RSA with 2048 to 4096 bits, P-256, P-384 or Ed25519; make one with \
    `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key.pem`, and a certificate for it";
const NEW_CERTIFICATE: &str = "make one with `openssl req -x509 -sha256 -key key.pem -CA ca.pem -CAkey ca.key \
    -subj /CN=NAME -addext subjectAltName=DNS:NAME -addext basicConstraints=CA:FALSE -out cert.pem`";

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

/// `command` is the one of `openssl` that converts DER.
fn read_pem(path: &Path, command: &str) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let Ok(text) = String::from_utf8(bytes) else {
        bail!(
            "cannot read {} as PEM, since it is not text; convert DER with `openssl {command} -inform der -in FILE`, \
             and PKCS #12 with `openssl pkcs12 -nodes -in FILE`",
            path.display()
        );
    };
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub fn read_chain(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let text = read_pem(path, "x509")?;
    // The PEM parser's errors quote the file, so they are not passed on.
    let chain: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!chain.is_empty(), "{} is not a chain of PEM certificates, each with BEGIN CERTIFICATE", path.display());
    Ok(chain)
}

pub fn read_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let (text, name) = (read_pem(path, "pkey")?, path.display());
    let key = match PrivateKeyDer::from_pem_slice(text.as_bytes()) {
        Ok(key) => key,
        Err(_) if text.contains("ENCRYPTED") => {
            bail!("{name} has no unencrypted PEM private key; decrypt it with `openssl pkey -in FILE -out key.pem`")
        }
        Err(_) => bail!("{name} has no unencrypted PEM private key; {NEW_KEY}"),
    };
    let loaded = provider().key_provider.load_private_key(key.clone_key());
    loaded
        .map_err(|_| anyhow!("the key in {name} is damaged, or of a kind or size that is not supported; {NEW_KEY}"))?;
    Ok(key)
}

pub fn read_authorities(path: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in read_chain(path)? {
        let added = roots.add(certificate);
        added.map_err(|error| anyhow!("cannot trust a certificate in {}: {}", path.display(), explain(&error)))?;
    }
    Ok(roots)
}

/// It trusts the authorities in this file, or else the system's.
pub fn connector(authorities: Option<&Path>) -> anyhow::Result<TlsConnector> {
    let mut roots = authorities.map_or(Ok(RootCertStore::empty()), read_authorities)?;
    if authorities.is_none() {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}

/// For the broker's own certificate, or a client's.
pub fn explain(error: &Error) -> String {
    let problem = match error {
        Error::InvalidCertificate(problem) => problem,
        Error::NoCertificatesPresented => return "the client has no certificate, and must have one".into(),
        Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
            return "the key is not that of the first certificate; the server's own must come first in the chain"
                .into();
        }
        _ => return error.to_string(),
    };
    // rustls has most of its parser's errors only by name.
    let name = format!("{problem:?}");
    let why = match problem {
        CertificateError::UnknownIssuer => {
            return "the certificate is not from an authority in tls_cacert, or lacks its intermediate ones".into();
        }
        _ if name.contains("UnsupportedCertVersion") => "is of X.509 version 1, which has no extensions",
        _ if name.contains("CaUsedAsEndEntity") => "is that of an authority (CA:TRUE)",
        _ if name.contains("UnsupportedCriticalExtension") => "has a critical extension that is unknown",
        _ if name.contains("InvalidPurpose") => "has an extendedKeyUsage without clientAuth",
        _ if name.contains("UnsupportedSignatureAlgorithm") => "is signed with SHA-1, MD5 or an unsupported key",
        _ if name.contains("Expired") => "has expired",
        CertificateError::BadSignature => "has a wrong signature, or one by an RSA key of under 2048 bits",
        CertificateError::BadEncoding => "is damaged",
        _ => return format!("the certificate cannot be used: {problem}"),
    };
    format!("the certificate {why}; {NEW_CERTIFICATE}")
}
