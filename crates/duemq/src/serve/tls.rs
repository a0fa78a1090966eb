//! The certificate of both TLS listeners, which can be replaced while they run.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use duemq_net::{ReadAheadTcp, read_ahead_tcp};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tokio_rustls::server::TlsStream;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::settings::TlsSettings;

pub struct Tls {
    cert: PathBuf,
    key: PathBuf,
    acceptor: RwLock<TlsAcceptor>,
    handshake_timeout: Duration,
    /// When the first certificate of the chain to end does so, in epoch seconds.
    pub ends: Arc<AtomicU64>,
}

impl Tls {
    pub fn load(settings: &TlsSettings, handshake_timeout: Duration) -> anyhow::Result<Option<Arc<Self>>> {
        let is_wanted = settings.amqps_listen.or(settings.https_listen).is_some();
        match (settings.tls_cert.clone(), settings.tls_key.clone()) {
            (None, None) if !is_wanted => Ok(None),
            _ if !is_wanted => bail!("nothing would use the TLS certificate; set amqps_listen, https_listen or both"),
            (Some(cert), Some(key)) => {
                let (acceptor, ends) = acceptor(&cert, &key)?;
                let (acceptor, ends) = (RwLock::new(acceptor), Arc::new(ends.into()));
                Ok(Some(Arc::new(Self { cert, key, acceptor, handshake_timeout, ends })))
            }
            _ => bail!("a TLS listener needs both tls_cert and tls_key"),
        }
    }

    /// Open connections are left as they are.
    pub fn reload(&self) {
        match acceptor(&self.cert, &self.key) {
            Ok((acceptor, ends)) => {
                self.ends.store(ends, Ordering::Relaxed);
                *self.acceptor.write().unwrap_or_else(PoisonError::into_inner) = acceptor;
                tracing::info!("reloaded the TLS certificate");
            }
            Err(error) => tracing::error!("keeping the old TLS certificate: {error:#}"),
        }
    }

    pub async fn accept(&self, stream: TcpStream, peer: SocketAddr) -> io::Result<TlsStream<ReadAheadTcp>> {
        let handshake = self.acceptor.read().unwrap_or_else(PoisonError::into_inner).accept(read_ahead_tcp(stream));
        tokio::time::timeout(self.handshake_timeout, handshake).await?.inspect_err(|error| {
            // A health check connects and hangs up, which is not worth a line.
            if error.kind() == io::ErrorKind::InvalidData {
                tracing::info!(%peer, "a TLS handshake failed: {error}");
            }
        })
    }
}

fn read_pem(path: &Path) -> anyhow::Result<Vec<u8>> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {} as PEM", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
fn acceptor(cert: &Path, key: &Path) -> anyhow::Result<(TlsAcceptor, u64)> {
    // The PEM parser's errors quote the file, so they are not passed on.
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&read_pem(cert)?).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!chain.is_empty(), "{} is not a chain of PEM certificates", cert.display());
    let parsed = chain.iter().filter_map(|der| Certificate::from_der(der).ok());
    let ends = parsed.map(|it| it.tbs_certificate.validity.not_after.to_unix_duration().as_secs()).min();
    let private = PrivateKeyDer::from_pem_slice(&read_pem(key)?).ok();
    let private = private.with_context(|| format!("{} has no unencrypted PEM private key", key.display()))?;
    let config = ServerConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private)
        .with_context(|| format!("cannot use the certificate {} with the key {}", cert.display(), key.display()))?;
    Ok((Arc::new(config).into(), ends.unwrap_or(u64::MAX)))
}
