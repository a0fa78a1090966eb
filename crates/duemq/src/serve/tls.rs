//! The certificate of both TLS listeners, and the authorities of their clients, which can be replaced while they run.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use duemq_broker::PeerCertificate;
use duemq_net::{ReadAheadTcp, read_ahead_tcp};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{DEFAULT_VERSIONS, ServerConfig};
use tokio_rustls::server::TlsStream;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::peer_certificate;
use crate::certificates::{explain, provider, read_authorities, read_chain, read_key};
use crate::settings::{ClientCertificateSettings, TlsSettings, TlsVersion, Verify};

type Stream = TlsStream<ReadAheadTcp>;

/// They differ in what they ask of clients.
struct Acceptors {
    amqp: TlsAcceptor,
    http: TlsAcceptor,
}

pub struct Tls {
    cert: PathBuf,
    key: PathBuf,
    clients: ClientCertificateSettings,
    acceptors: RwLock<Acceptors>,
    handshake_timeout: Duration,
    /// When the first certificate of the chain to end does so, in epoch seconds.
    pub ends: Arc<AtomicU64>,
}

impl Tls {
    pub fn load(settings: &TlsSettings, handshake_timeout: Duration) -> anyhow::Result<Option<Arc<Self>>> {
        let is_wanted = !settings.amqps_listen.0.is_empty() || !settings.https_listen.0.is_empty();
        match (settings.tls_cert.clone(), settings.tls_key.clone()) {
            (None, None) if !is_wanted => Ok(None),
            _ if !is_wanted => bail!("nothing would use the TLS certificate; set amqps_listen, https_listen or both"),
            (Some(cert), Some(key)) => {
                let clients = settings.clients.clone();
                let (acceptors, ends) = acceptors(&cert, &key, &clients)?;
                let (acceptors, ends) = (RwLock::new(acceptors), Arc::new(ends.into()));
                Ok(Some(Arc::new(Self { cert, key, clients, acceptors, handshake_timeout, ends })))
            }
            _ => bail!("a TLS listener needs both tls_cert and tls_key"),
        }
    }

    /// Open connections are left as they are.
    pub fn reload(&self) {
        match acceptors(&self.cert, &self.key, &self.clients) {
            Ok((acceptors, ends)) => {
                self.ends.store(ends, Ordering::Relaxed);
                *self.acceptors.write().unwrap_or_else(PoisonError::into_inner) = acceptors;
                tracing::info!("reloaded the TLS certificate");
            }
            Err(error) => tracing::error!("keeping the old TLS certificate: {error:#}"),
        }
    }

    pub async fn accept_amqp(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
    ) -> io::Result<(Stream, Option<PeerCertificate>)> {
        let stream = self.accept(|it| &it.amqp, stream, peer).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        let (count, most) = (peer_certificate::count_intermediates(chain), self.clients.tls_depth);
        if count > most.into() {
            tracing::info!(%peer, "refused a client with {count} intermediate certificates: tls_depth is {most}");
            return Err(io::ErrorKind::InvalidData.into());
        }
        let certificate = chain.first().map(|own| peer_certificate::describe(own, &self.clients));
        Ok((stream, certificate))
    }

    pub async fn accept_http(&self, stream: TcpStream, peer: SocketAddr) -> io::Result<Stream> {
        self.accept(|it| &it.http, stream, peer).await
    }

    async fn accept(
        &self,
        which: fn(&Acceptors) -> &TlsAcceptor,
        stream: TcpStream,
        peer: SocketAddr,
    ) -> io::Result<Stream> {
        let acceptor = which(&self.acceptors.read().unwrap_or_else(PoisonError::into_inner)).clone();
        let handshake = acceptor.accept(read_ahead_tcp(stream));
        tokio::time::timeout(self.handshake_timeout, handshake).await?.inspect_err(|error| {
            // A health check connects and hangs up, which is not worth a line.
            if let Some(error) = error.get_ref().and_then(|cause| cause.downcast_ref()) {
                tracing::info!(%peer, "a TLS handshake failed: {}", explain(error));
            }
        })
    }
}

fn verifier(
    verify: Verify,
    authorities: Option<&Path>,
    is_required: bool,
) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
    if verify == Verify::VerifyNone {
        return Ok(WebPkiClientVerifier::no_client_auth());
    }
    let authorities = authorities.context("verify_peer needs tls_cacert, the authorities of clients' certificates")?;
    let builder = WebPkiClientVerifier::builder_with_provider(read_authorities(authorities)?.into(), provider());
    Ok(if is_required { builder } else { builder.allow_unauthenticated() }.build()?)
}

fn acceptors(cert: &Path, key: &Path, clients: &ClientCertificateSettings) -> anyhow::Result<(Acceptors, u64)> {
    let (chain, private) = (read_chain(cert)?, read_key(key)?);
    let parsed = chain.iter().filter_map(|der| Certificate::from_der(der).ok());
    let ends = parsed.map(|it| it.tbs_certificate.validity.not_after.to_unix_duration().as_secs()).min();
    let acceptor = |oldest, verifier| {
        let versions = match oldest {
            TlsVersion::V12 => DEFAULT_VERSIONS,
            TlsVersion::V13 => &[&TLS13],
        };
        let config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(versions)?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), private.clone_key())
            .map_err(|error| anyhow!(explain(&error)))
            .with_context(|| format!("cannot use the certificate {} with the key {}", cert.display(), key.display()))?;
        anyhow::Ok(Arc::new(config).into())
    };
    let (for_amqp, for_http) = (clients.tls_cacert.as_deref(), clients.https_cacert.as_deref());
    let amqp =
        acceptor(clients.tls_min_version, verifier(clients.tls_verify, for_amqp, clients.tls_fail_if_no_peer_cert)?)?;
    let http = acceptor(
        clients.https_min_version,
        verifier(clients.https_verify, for_http.or(for_amqp), clients.https_fail_if_no_peer_cert)?,
    )?;
    Ok((Acceptors { amqp, http }, ends.unwrap_or(u64::MAX)))
}
