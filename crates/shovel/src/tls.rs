//! TLS towards another broker. Its certificate is always verified.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use duemq_net::{ReadAheadTcp, read_ahead_tcp};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::version::{TLS12, TLS13};
use tokio_rustls::rustls::{ClientConfig, DEFAULT_VERSIONS, RootCertStore, SupportedProtocolVersion};

#[derive(Clone, Default)]
pub(crate) struct TlsOptions {
    /// Without it, the system's authorities are trusted.
    pub authorities: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub server_name: Option<String>,
    pub versions: Option<Vec<&'static SupportedProtocolVersion>>,
}

impl TlsOptions {
    pub fn check(&self) -> Result<()> {
        ensure!(self.certificate.is_some() == self.key.is_some(), "certfile and keyfile go together");
        Ok(())
    }

    /// `names` are Erlang's, with commas between them. Versions before 1.2 are passed over.
    pub fn allow_only(&mut self, names: &str) -> Result<()> {
        let known = [("tlsv1.3", &TLS13), ("tlsv1.2", &TLS12)].into_iter();
        let named = known.filter(|(name, _)| names.split(',').any(|it| it.trim().eq_ignore_ascii_case(name)));
        let versions = self.versions.insert(named.map(|(_, version)| version).collect());
        ensure!(!versions.is_empty(), "versions must include tlsv1.2 or tlsv1.3");
        Ok(())
    }

    pub fn names_files(&self) -> bool {
        self.authorities.is_some() || self.certificate.is_some()
    }

    /// The files are read anew each time, so a renewed certificate needs no restart.
    pub async fn connect(&self, host: &str, socket: TcpStream) -> Result<TlsStream<ReadAheadTcp>> {
        let name = ServerName::try_from(self.server_name.as_deref().unwrap_or(host).to_owned())?;
        let options = self.clone();
        let config = tokio::task::spawn_blocking(move || options.config()).await??;
        TlsConnector::from(Arc::new(config)).connect(name, read_ahead_tcp(socket)).await.context("TLS failed")
    }

    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
    fn config(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authorities {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let builder = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()))
            .with_protocol_versions(self.versions.as_deref().unwrap_or(DEFAULT_VERSIONS))?
            .with_root_certificates(roots);
        let Some((certificate, key)) = self.certificate.as_ref().zip(self.key.as_ref()) else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read a PEM key from {key:?}"))?;
        Ok(builder.with_client_auth_cert(certificates(certificate)?, key)?)
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {path:?}"))?;
    ensure!(!all.is_empty(), "{path:?} has no PEM certificate");
    Ok(all)
}
